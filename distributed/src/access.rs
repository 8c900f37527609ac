//! Who may use a worker: a coordinator of the same release that has the shared token.

use datafusion::common::{Result, config_datafusion_err, config_err};
use subtle::ConstantTimeEq;
use tonic::Status;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};

const TOKEN_HEADER: &str = "authorization";
const VERSION_HEADER: &str = "x-tabpfn-version";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const SHORTEST_TOKEN: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Access(Option<AsciiMetadataValue>);

impl Access {
    pub fn new(token: Option<&str>) -> Result<Self> {
        let Some(token) = token.map(str::trim) else { return Ok(Self(None)) };
        if token.len() < SHORTEST_TOKEN {
            return config_err!(
                "the token needs {SHORTEST_TOKEN} characters or more; try `openssl rand -hex 16`"
            );
        }
        let mut header = AsciiMetadataValue::try_from(format!("Bearer {token}"))
            .map_err(|_| config_datafusion_err!("the token must be one line of text"))?;
        header.set_sensitive(true);
        Ok(Self(Some(header)))
    }

    pub fn headers(&self) -> MetadataMap {
        let mut headers = MetadataMap::new();
        headers.insert(VERSION_HEADER, AsciiMetadataValue::from_static(VERSION));
        self.0.iter().for_each(|token| _ = headers.insert(TOKEN_HEADER, token.clone()));
        headers
    }

    pub fn check(&self, headers: &MetadataMap) -> Result<(), Status> {
        let given = |name| headers.get(name).map_or(&[][..], AsciiMetadataValue::as_bytes);
        if self.0.as_ref().is_some_and(|token| token.as_bytes().ct_ne(given(TOKEN_HEADER)).into()) {
            return Err(Status::unauthenticated(
                "its token is missing or wrong; give both sides the same one",
            ));
        }
        if given(VERSION_HEADER) != VERSION.as_bytes() {
            return Err(Status::failed_precondition(format!(
                "it is release {VERSION}; run the same everywhere"
            )));
        }
        Ok(())
    }
}
