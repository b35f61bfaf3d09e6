//! Pipeline files, read from any store.

use std::sync::Arc;

use filedge_base::{Error, ErrorKind, Result, printable};
use filedge_config::Pipeline;
use filedge_store::{Store, Uri};

/// Reads and validates a pipeline file, with `${VAR}` taken from the process's environment. `NotFound` if there is
/// no such file. Without `needs_connector`, the variables of its `connector:` block may be unset.
pub async fn read_pipeline(store: &dyn Store, uri: &Uri, needs_connector: bool) -> Result<Arc<Pipeline>> {
    parse(&read_text(store, uri).await?, uri, needs_connector)
}

pub(crate) async fn read_text(store: &dyn Store, uri: &Uri) -> Result<String> {
    let about_file = |error: Error| error.about(printable(uri.as_str()));
    let missing = || about_file(Error::new(ErrorKind::NotFound, "no such pipeline file"));
    let bytes = store.get(uri).await?.ok_or_else(missing)?;
    String::from_utf8(bytes.into()).map_err(|_| about_file(Error::config("is not UTF-8 text; save it as UTF-8")))
}

pub(crate) fn parse(text: &str, uri: &Uri, needs_connector: bool) -> Result<Arc<Pipeline>> {
    let parse = if needs_connector { Pipeline::parse } else { Pipeline::parse_without_connector_secrets };
    parse(text, uri.as_str(), &|name| std::env::var(name).ok()).map(Arc::new)
}
