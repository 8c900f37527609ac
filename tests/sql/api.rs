//! The Rust API: typed fit and predict, and installation beside an application's own planner.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, DictionaryArray, Float64Array, RecordBatch};
use datafusion::arrow::datatypes::{Float64Type, Int8Type};
use datafusion::catalog::Session as CatalogSession;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionContext;
use datafusion_tabpfn::{Error, Fit, FitOptions, Job, Model, PredictOptions};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{FIT_LABEL, Session, TABLE};

#[tokio::test]
async fn a_typed_model_answers_as_sql_does() {
    let session = Session::new().await;
    session.run(FIT_LABEL).await;
    let table = session.run("SELECT * FROM t ORDER BY id").await;
    let mut options = FitOptions::new("label");
    options.exclude = vec!["amount".into()];
    let typed = Model::fit(&table, &options).unwrap().predict(&table, &PredictOptions::default()).unwrap();
    let by_sql = session
        .run("SELECT prediction, confidence, probability FROM tabpfn_predict('m', t) ORDER BY id")
        .await;
    assert_eq!(typed.columns(), by_sql.columns());
}

#[test]
fn dictionaries_are_matched_by_value_across_batches() {
    let batch = |colours: &[&str]| {
        let amounts = colours.iter().map(|colour| colour.len() as f64);
        RecordBatch::try_from_iter([
            ("colour", Arc::new(colours.iter().copied().collect::<DictionaryArray<Int8Type>>()) as ArrayRef),
            ("y", Arc::new(Float64Array::from_iter_values(amounts))),
        ])
        .unwrap()
    };
    let (first, second) = (["red", "green"].repeat(10), ["blue", "green", "red"].repeat(10));
    let (options, job) = (FitOptions::new("y"), Job::default());
    let pieces = [batch(&first), batch(&[]), batch(&second)];
    let from_pieces = Fit::plan(&pieces[0].schema(), &pieces, &options, &job).unwrap().run(&job).unwrap();
    let whole = Model::fit(&batch(&[second.clone(), first].concat()), &options).unwrap();
    let predict =
        |model: &Model, colours| model.predict(&batch(colours), &PredictOptions::default()).unwrap();
    assert_eq!(predict(&from_pieces, &["green", "red"]).slice(1, 1), predict(&whole, &["red"]));
    assert_ne!(predict(&whole, &["green"]), predict(&whole, &["red"]));
}

#[tokio::test]
async fn a_cancelled_job_stops_both_fit_and_predict() {
    let table = Session::new().await.run("SELECT x, label FROM t").await;
    let (options, job) = (FitOptions::new("label"), Job::default());
    let fit = Fit::plan(&table.schema(), std::slice::from_ref(&table), &options, &job).unwrap();
    job.cancel();
    assert!(matches!(fit.run(&job), Err(Error::Cancelled)));
    let model = Model::fit(&table, &options).unwrap();
    assert!(matches!(model.predict_as(&job, &table, &PredictOptions::default()), Err(Error::Cancelled)));
}

#[tokio::test]
async fn registering_twice_keeps_the_models() {
    let session = Session::new().await;
    session.run(FIT_LABEL).await;
    assert!(datafusion_tabpfn::register(&session.ctx).model("m").is_some());
}

#[tokio::test]
async fn it_installs_beside_an_own_query_planner() {
    #[derive(Debug)]
    struct Own;

    #[async_trait]
    impl QueryPlanner for Own {
        async fn create_physical_plan(
            &self,
            plan: &LogicalPlan,
            session: &dyn CatalogSession,
        ) -> Result<Arc<dyn ExecutionPlan>> {
            let planner =
                DefaultPhysicalPlanner::with_extension_planners(vec![datafusion_tabpfn::extension_planner()]);
            planner.create_physical_plan(plan, session).await
        }
    }

    let mut state =
        SessionStateBuilder::new().with_default_features().with_query_planner(Arc::new(Own)).build();
    let session = Session {
        tabpfn: datafusion_tabpfn::install(&mut state),
        ctx: SessionContext::new_with_state(state),
    };
    session.run(TABLE).await;
    session.run(FIT_LABEL).await;
    assert_eq!(session.value("SELECT prediction FROM tabpfn_predict('m', t) WHERE x = 3").await, "low");
}

fn wide_table(features: usize) -> RecordBatch {
    let column = |seed: usize| {
        Arc::new(Float64Array::from_iter_values((0..8).map(|row| (seed * 8 + row) as f64).map(f64::sin)))
    };
    RecordBatch::try_from_iter((0..=features).map(|at| (format!("c{at}"), column(at) as ArrayRef))).unwrap()
}

#[test]
fn members_are_added_to_cover_a_wide_table() {
    let plan = |features, estimators| {
        let (table, mut options) = (wide_table(features), FitOptions::new("c0"));
        options.estimators = estimators;
        Fit::plan(&table.schema(), &[table], &options, &Job::default())
    };
    let summary = |features, estimators| {
        let summary = plan(features, estimators).unwrap().summary().clone();
        (summary.estimators, summary.notes.join("; "))
    };
    assert_eq!(summary(200, None), (4, String::new()));
    assert_eq!(summary(1001, None), (6, "the members share out the features".into()));
    assert_eq!(
        summary(1001, Some(2)),
        (2, "601 of 1001 features go unused; raise estimators to cover them".into())
    );
    assert_eq!(
        summary(20_000, None),
        (32, "13600 of 20000 features go unused; raise estimators to cover them".into())
    );
    assert!(plan(20_001, None).err().unwrap().to_string().contains("20001 features and the limit is 20000"));

    let table = wide_table(1001);
    let answers =
        Model::fit(&table, &FitOptions::new("c0")).unwrap().predict(&table, &PredictOptions::default());
    assert_eq!(answers.unwrap().num_rows(), 8);
}

#[test]
fn thousands_of_useless_columns_do_not_make_a_model_sure_of_itself() {
    let mut rng = SmallRng::seed_from_u64(0);
    let mut table = || {
        let mut noise =
            || Arc::new(Float64Array::from_iter_values((0..150).map(|_| rng.random()))) as ArrayRef;
        let labels = Arc::new(BooleanArray::from_iter((0..150).map(|row| Some(row % 2 == 0)))) as ArrayRef;
        let columns = (0..2000).map(|at| (format!("x{at}"), noise()));
        RecordBatch::try_from_iter(columns.chain([("y".to_owned(), labels)])).unwrap()
    };
    let model = Model::fit(&table(), &FitOptions::new("y")).unwrap();
    let answers = model.predict(&table(), &PredictOptions::default()).unwrap();
    let confidence = answers["confidence"].as_primitive::<Float64Type>().values();
    let mean = confidence.iter().sum::<f64>() / confidence.len() as f64;
    assert!(mean < 0.72, "{mean}");
}
