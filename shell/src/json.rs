//! JSON as people save it. DataFusion streams one record to a line, and the other forms are read whole.

use std::sync::Arc;

use bytesize::ByteSize;
use datafusion::arrow::json::reader::{ReaderBuilder, infer_json_schema_from_iterator};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::datasource::MemTable;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTableUrl};
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use serde_json::{Deserializer, Value};

const MAX_WHOLE: ByteSize = ByteSize::mb(500);

pub fn register(ctx: &SessionContext) {
    // Types from the first records alone would cut off later decimals and drop later keys.
    ctx.state_ref().write().table_options_mut().json.schema_infer_max_rec = Some(usize::MAX);
}

/// For the extensions that DataFusion does not know.
pub fn lines(extension: &str, state: &SessionState) -> Option<ListingOptions> {
    let format = || JsonFormat::default().with_options(state.table_options().json.clone());
    let known = ["jsonl", "ndjson"].iter().any(|known| extension.eq_ignore_ascii_case(known));
    known.then(|| ListingOptions::new(Arc::new(format())).with_file_extension(extension))
}

/// Reads arrays of records, indented records, and text with a byte-order mark.
pub async fn whole(url: &ListingTableUrl, state: &SessionState) -> Result<MemTable> {
    let (store, mut records) = (state.runtime_env().object_store(url)?, Vec::new());
    let files: Vec<_> = url.list_all_files(state, &*store, "").await?.try_collect().await?;
    if files.iter().map(|file| file.size).sum::<u64>() > MAX_WHOLE.as_u64() {
        return plan_err!(
            "JSON of over {} must be UTF-8, with one whole record on each line",
            MAX_WHOLE.display().si()
        );
    }
    for file in files {
        let (name, bytes) =
            (file.location.filename().unwrap_or_default(), store.get(&file.location).await?.bytes().await?);
        let (text, _, false) = encoding_rs::UTF_8.decode(&bytes) else {
            return plan_err!("'{name}' is not UTF-8 text; save it as UTF-8, and not compressed");
        };
        for value in Deserializer::from_str(&text).into_iter() {
            match value.map_err(|cause| plan_datafusion_err!("'{name}' is not JSON: {cause}"))? {
                Value::Array(all) => records.extend(all),
                one => records.push(one),
            }
        }
    }
    let schema = Arc::new(infer_json_schema_from_iterator(records.iter().map(Ok))?);
    let mut decoder = ReaderBuilder::new(schema.clone()).with_coerce_primitive(true).build_decoder()?;
    let mut batches = Vec::new();
    for some in records.chunks(state.config().batch_size()) {
        decoder.serialize(some)?;
        batches.extend(decoder.flush()?);
    }
    MemTable::try_new(schema, vec![batches])
}
