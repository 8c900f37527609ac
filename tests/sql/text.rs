//! Prose: the same bits in any order and after saving, and sentence encoders from a folder.

use std::path::Path;

use datafusion_tabpfn::{FitOptions, Model, PredictOptions};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::Session;

crate::slt::files!(text);

/// The last word of each kind is in no training row, and shares no n-gram with one.
const GOOD: [&str; 4] = ["superb", "lovely", "great", "qqq"];
const BAD: [&str; 4] = ["dreadful", "broken", "useless", "zzz"];
const WIDTH: usize = 16;

/// Some reviews repeat, and some are missing.
async fn with_reviews() -> Session {
    let session = Session::new().await;
    let (good, bad) = (GOOD[..3].join("', '"), BAD[..3].join("', '"));
    let reviews = format!(
        "CREATE TABLE reviews AS
         SELECT id, x < 50 AS happy, amount, CASE WHEN id % 19 > 0 THEN concat('it was ',
                CASE WHEN x < 50 THEN ['{good}'] ELSE ['{bad}'] END[id % 3 + 1], ' on day ', id % 23) END AS review
         FROM t"
    );
    for statement in ["SET tabpfn.estimators = 1", &reviews] {
        session.run(statement).await;
    }
    session
}

/// A BERT of one layer, to which the good words are alike, and the bad ones too.
fn encoder_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let words = [&["[UNK]", "it", "was", "on"][..], &GOOD, &BAD].concat();
    let vocab: Map<_, _> = words.iter().zip(0..).map(|(&word, id)| (word.into(), json!(id))).collect();
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "[UNK]"},
    });
    let config = json!({
        "model_type": "bert", "vocab_size": words.len(), "hidden_size": WIDTH, "num_hidden_layers": 1,
        "num_attention_heads": 2, "intermediate_size": WIDTH, "hidden_act": "gelu", "hidden_dropout_prob": 0.1,
        "max_position_embeddings": 12, "type_vocab_size": 1, "initializer_range": 0.02, "layer_norm_eps": 1e-12,
        "pad_token_id": 0,
    });
    let (mut header, mut data) = (Map::new(), Vec::new());
    let mut add = |name: String, shape: &[usize], value: &dyn Fn(usize) -> f32| {
        let start = data.len();
        data.extend((0..shape.iter().product()).flat_map(|at| value(at).to_le_bytes()));
        header.insert(name, json!({"dtype": "F32", "shape": shape, "data_offsets": [start, data.len()]}));
    };
    let small = |at: usize| 0.05 * ((at * at) as f32).sin();
    let meaning = |at: usize| f32::from(at % WIDTH == at / WIDTH / GOOD.len());
    add("embeddings.word_embeddings.weight".into(), &[words.len(), WIDTH], &meaning);
    add("embeddings.position_embeddings.weight".into(), &[12, WIDTH], &small);
    add("embeddings.token_type_embeddings.weight".into(), &[1, WIDTH], &small);
    for linear in ["self.query", "self.key", "self.value", "output.dense"]
        .map(|name| format!("attention.{name}"))
        .into_iter()
        .chain(["intermediate.dense".into(), "output.dense".into()])
    {
        add(format!("encoder.layer.0.{linear}.weight"), &[WIDTH, WIDTH], &small);
        add(format!("encoder.layer.0.{linear}.bias"), &[WIDTH], &small);
    }
    for owner in ["embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"] {
        add(format!("{owner}.LayerNorm.weight"), &[WIDTH], &|_| 1.0);
        add(format!("{owner}.LayerNorm.bias"), &[WIDTH], &|_| 0.0);
    }
    let header = Value::from(header).to_string();
    let model = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat();
    let files = [
        ("config.json", config.to_string().into()),
        ("tokenizer.json", tokenizer.to_string().into()),
        ("model.safetensors", model),
    ];
    files.into_iter().for_each(|(name, content)| std::fs::write(folder.path().join(name), content).unwrap());
    folder
}

fn set_encoder(folder: &Path) -> String {
    format!("SET tabpfn.text_encoder = '{}'", folder.display())
}

const FIT: &str = "SELECT * FROM tabpfn_fit('m', (SELECT * FROM reviews WHERE id <= 150), target => 'happy', features => ['review'])";

#[tokio::test]
async fn an_encoder_knows_words_that_training_did_not_see() {
    let (session, folder) = (with_reviews().await, encoder_folder());
    let gap = async || {
        session.run(FIT).await;
        let gap = "SELECT sum(sign * probability)
                   FROM tabpfn_predict('m', (SELECT unnest([1, -1]) AS sign, unnest(['qqq', 'zzz']) AS review))";
        session.value(gap).await.parse::<f64>().unwrap()
    };
    session.run(&set_encoder(folder.path())).await;
    let with_encoder = gap().await;
    assert!(with_encoder > 0.3, "{with_encoder}");
    let detail = session.value("SELECT detail FROM tabpfn_columns('m') WHERE name = 'review'").await;
    assert!(detail.ends_with(&format!("n-grams and '{}'", folder.path().display())), "{detail}");
    // No tokens, and more than there are positions.
    session
        .run("SELECT * FROM tabpfn_predict('m', (SELECT unnest(['', repeat('great ', 99)]) AS review))")
        .await;
    session.run("SET tabpfn.text_encoder = 'none'").await;
    assert_eq!(gap().await, 0.0);
}

#[tokio::test]
async fn order_batches_and_threads_change_nothing() {
    let (session, folder) = (with_reviews().await, encoder_folder());
    let rows = session.run("SELECT * FROM reviews ORDER BY id").await;
    for (target, encoder) in [("amount", None), ("happy", folder.path().to_str())] {
        let mut options = FitOptions::new(target);
        (options.features, options.estimators) = (Some(vec!["review".into()]), Some(1));
        options.text_encoder = encoder.map(Into::into);
        let mut answers = Vec::new();
        for (threads, order) in [(1, "id"), (3, "review DESC, id DESC")] {
            let train = session.run(&format!("SELECT * FROM reviews WHERE id <= 100 ORDER BY {order}")).await;
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| {
                let model = Model::fit(&train, &options).unwrap();
                let predict = |rows| model.predict(&rows, &PredictOptions::default()).unwrap();
                let all = predict(rows.clone());
                assert!((90..120).all(|row| predict(rows.slice(row, 1)) == all.slice(row, 1)));
                answers.push(all);
            });
        }
        assert_eq!(answers[0], answers[1]);
    }
}

#[tokio::test]
async fn a_saved_model_gives_the_same_bits_without_the_encoders_folder() {
    let (first, second, files) = (with_reviews().await, with_reviews().await, TempDir::new().unwrap());
    let call = |function: &str| {
        format!("SELECT * FROM tabpfn_{function}('m', '{}')", files.path().join("m").display())
    };
    for folder in [None, Some(encoder_folder())] {
        if let Some(folder) = &folder {
            first.run(&set_encoder(folder.path())).await;
        }
        first.run(FIT).await;
        first.run(&call("save")).await;
        drop(folder);
        second.run(&call("load")).await;
        let predict = "SELECT * FROM tabpfn_predict('m', (SELECT id, upper(review) AS review FROM reviews UNION SELECT id, review FROM reviews))
                       ORDER BY id, review";
        assert_eq!(first.run(predict).await, second.run(predict).await);
        assert_eq!(first.reserved(), second.reserved());
    }
}

#[tokio::test]
async fn a_faulty_folder_is_named_and_only_prose_needs_it() {
    let session = with_reviews().await;
    let replace = |old: &str, new: &str| {
        let (old, new) = (old.to_owned(), new.to_owned());
        Box::new(move |path: &Path| std::fs::write(path, std::fs::read_to_string(path)?.replace(&old, &new)))
    };
    type Damage = Box<dyn Fn(&Path) -> std::io::Result<()>>;
    let faults: [(_, Damage, _); 7] = [
        ("tokenizer.json", Box::new(|path| std::fs::remove_file(path)), "cannot read its tokenizer.json"),
        ("tokenizer.json", replace("WordLevel", "?"), "tokenizer.json is unreadable"),
        ("model.safetensors", Box::new(|path| std::fs::write(path, "cut")), "a whole model.safetensors"),
        ("config.json", replace("\"bert\"", "\"mpnet\""), "its model_type is \"mpnet\""),
        ("config.json", replace("heads\":2", "heads\":0"), "heads that divide hidden_size"),
        ("config.json", replace("layers\":1", "layers\":2"), "does not fit config.json"),
        ("config.json", replace("\"vocab_size\":12", "\"vocab_size\":5"), "more tokens than the model"),
    ];
    for (file, damage, cause) in faults {
        let folder = encoder_folder();
        damage(&folder.path().join(file)).unwrap();
        session.run(&set_encoder(folder.path())).await;
        session
            .fails_with(FIT, &["cannot use the text encoder", folder.path().to_str().unwrap(), cause])
            .await;
    }
    session.run(crate::FIT_LABEL).await;
}
