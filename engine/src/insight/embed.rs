//! A row as the network's in-context blocks leave it. Each member has a space of its own, so embeddings
//! come from the first.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, Float32Array, RecordBatch};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field};

use crate::ensemble::member::Prepared;
use crate::ensemble::plan::{self, MemberPlan, Request};
use crate::error::refuse;
use crate::learner::Learner;
use crate::network::{Cache, Network};
use crate::predictor::{block, in_blocks};
use crate::preprocess::Pipeline;
use crate::table::{Split, indices, pick};
use crate::{Fit, Job, Model, Result, memory};

/// The column that holds embeddings of this width.
pub fn embedding_field(prefix: &str, width: usize) -> Field {
    Field::new(format!("{prefix}embedding"), DataType::FixedSizeList(item(), width as i32), false)
}

fn item() -> Arc<Field> {
    Arc::new(Field::new_list_field(DataType::Float32, true))
}

fn to_array(embeddings: Vec<Vec<f32>>, width: usize) -> Result<ArrayRef> {
    let numbers = Arc::new(Float32Array::from(embeddings.concat()));
    Ok(Arc::new(FixedSizeListArray::try_new(item(), width as i32, numbers, None)?))
}

fn embed(
    network: &Network,
    pipeline: &Pipeline,
    cache: &Cache,
    columns: &[Vec<f64>],
    job: &Job,
) -> Result<Vec<Vec<f32>>> {
    in_blocks(columns[0].len(), network.block_rows(), |rows| {
        Ok(network.embed(cache, &pipeline.apply(&block(columns, rows)), job)?.to_vec2()?)
    })
}

impl Model {
    /// The numbers in one of [`Self::embed`]'s lists.
    pub fn embedding_width(&self) -> Result<usize> {
        Ok(self.network_for("embeddings")?.pretrained.network.config.row_width())
    }

    /// A fixed-size list for each row of `data`. A training row finds its own label in the context; see
    /// [`Fit::embed`] for those.
    pub fn embed(&self, job: &Job, data: &RecordBatch) -> Result<ArrayRef> {
        let ensemble = self.network_for("embeddings")?;
        let (member, columns) = (&ensemble.members[0], self.training.encoder.encode_as(job, data)?);
        let embeddings = embed(&ensemble.pretrained.network, &member.pipeline, &member.cache, &columns, job)?;
        to_array(embeddings, self.embedding_width()?)
    }
}

impl Fit {
    /// The numbers in one of [`Self::embed`]'s lists.
    pub fn embedding_width(&self) -> usize {
        self.learner.pretrained.network.config.row_width()
    }

    /// Embeds each row of `data`, which must be the rows that this fit was planned on, in the context of the
    /// other folds. Rows with no label go with the first fold.
    pub fn embed(self, job: &Job, data: &RecordBatch, folds: usize) -> Result<ArrayRef> {
        let Learner { pretrained, table, split, request, int8, .. } = &self.learner;
        if matches!(split, Split::Forward { .. }) {
            refuse!("the earliest rows have no past to be embedded in; remove time, or use group");
        }
        if self.plan.members.is_empty() {
            refuse!("the target has one value, so there is nothing to embed by; give more varied rows");
        }
        if self.origins.iter().any(|&row| row >= data.num_rows()) {
            refuse!("the rows to embed are not those of the fit; give the same batch to both");
        }
        memory::check_free(self.bytes())?;
        let (rows, network) = (self.learner.all_rows(), &pretrained.network);
        let member = |rows: &[usize]| {
            let request = Request { members: Some(1), ..*request };
            plan::members(&pretrained.recipe, table, rows, request, job)
                .map(|(mut members, _)| members.remove(0))
        };
        // One view of the table serves every fold, so that their embeddings share a space. The scores of
        // prose have seen every fold's labels, and so cannot be in it.
        let mut plan = MemberPlan { rows: rows.clone(), ..member(&rows)? };
        plan.features.retain(|column| !self.learner.score_spans().any(|span| span.contains(column)));
        let view = Prepared::new(pretrained, table, plan);
        let mut unlabelled = vec![true; data.num_rows()];
        self.origins.iter().for_each(|&row| unlabelled[row] = false);
        let mut waiting: Vec<_> = (0..data.num_rows()).filter(|&row| unlabelled[row]).collect();

        let (mut embeddings, folds) = (vec![Vec::new(); data.num_rows()], self.learner.folds(&rows, folds)?);
        let share = 1.0 / folds.len() as f64;
        for fold in folds {
            let context = member(&fold.train)?.rows;
            let matrix: Vec<_> = view.matrix.iter().map(|column| pick(column, &context)).collect();
            let cache = network.fit(&matrix, &view.labels.pick(&context), *int8, job, share)?;
            waiting.extend(pick(&self.origins, &fold.test));
            let held_out = take_record_batch(data, &indices(&waiting))?;
            let done = embed(
                network,
                &view.pipeline,
                &cache,
                &self.training.encoder.encode_as(job, &held_out)?,
                job,
            )?;
            waiting.drain(..).zip(done).for_each(|(row, embedding)| embeddings[row] = embedding);
        }
        to_array(embeddings, self.embedding_width())
    }
}
