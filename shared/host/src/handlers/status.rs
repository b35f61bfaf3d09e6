use async_trait::async_trait;
use filedge_audit::Audit;
use filedge_base::{Error, ErrorKind, Result};
use filedge_engine::Control;
use filedge_events::{Delivery, Trigger};
use serde_json::Value;

use super::{Handler, to_json};
use crate::{Metrics, Settings};

/// status-query.
pub struct StatusHandler {
    audit: Audit,
}

impl StatusHandler {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self { audit: settings.audit()? })
    }
}

#[async_trait]
impl Handler for StatusHandler {
    async fn handle(&self, payload: &Value, control: &Control, _: &mut Metrics) -> Result<Value> {
        match filedge_events::parse(payload) {
            Delivery::Single(Ok(Trigger::Sweep)) => {}
            // A function URL sends the reply as the body of a 200.
            Delivery::Single(Ok(Trigger::Http(request))) if request.method == "GET" && request.path == "/" => {}
            _ => return Err(Error::new(ErrorKind::BadRequest, "status-query takes the payload {}, or GET /")),
        }
        to_json(&control.guard(self.audit.status()).await?)
    }
}
