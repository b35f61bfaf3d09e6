//! The process around a handler: its log, and the loop that brings it payloads.

use std::io::Write;
use std::panic::AssertUnwindSafe;
use std::process::ExitCode;

use filedge_base::{Error, Result};
use filedge_engine::Control;
use futures::FutureExt;
use serde_json::Value;
use tokio::time::Instant;
use tracing::{Instrument, Level, error, info, info_span};

use crate::aws::lambda;
use crate::{Handler, LogFormat, Metrics, Settings, init_logging};

/// A function's whole `main`.
pub fn serve<H: Handler>(build: impl FnOnce(&Settings) -> Result<H>) -> ExitCode {
    filedge_base::install_tls_provider();
    let settings = Settings::from_env();
    let level = settings.log_level();
    init_logging(LogFormat::Json, level.clone().unwrap_or(Level::INFO), print_line);
    let served = tokio::runtime::Runtime::new()
        .map_err(|error| Error::internal(format!("cannot start threads: {error}")))
        .and_then(|runtime| runtime.block_on(async { lambda::run(&Host(level.and_then(|_| build(&settings)))).await }));
    match served {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

pub(crate) fn print_line(line: &str) {
    let _nowhere_to_report = writeln!(std::io::stdout(), "{line}");
}

/// A handler, or the bad setting that every invocation is answered with. An exit would tell the caller nothing.
pub(crate) struct Host<H>(Result<H>);

impl<H: Handler> Host<H> {
    pub async fn invoke(&self, request_id: &str, payload: &Value, control: &Control) -> (Result<Value>, Metrics) {
        let invocation = async {
            let (began, mut metrics) = (Instant::now(), Metrics::default());
            let work = async { self.0.as_ref().map_err(Error::clone)?.handle(payload, control, &mut metrics).await };
            let reply = AssertUnwindSafe(work).catch_unwind().await;
            let reply = reply.unwrap_or_else(|_| Err(Error::internal("the function panicked; its log says where")));
            let duration_s = began.elapsed().as_secs_f64();
            match &reply {
                Ok(_) => info!(event = "invocation.finish", duration_s),
                Err(error) => {
                    error!(event = "invocation.failed", duration_s, error_type = error.kind().name(), %error);
                    metrics.note_failed_invocation();
                }
            }
            (reply, metrics)
        };
        invocation.instrument(info_span!("invocation", request_id)).await
    }
}
