//! Turns any payload that a function can receive into a [`Trigger`]. Shapes are told apart with no setting.

mod aws;
mod direct;
#[cfg(test)]
mod tests;

use std::fmt;

use chrono::{DateTime, Utc};
use serde_json::Value;

pub use direct::partition_message;

/// What one invocation was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    Single(Result<Trigger, Unreadable>),
    /// An SQS batch, in order. Each message succeeds or fails alone.
    Queue(Vec<Message>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// What `batchItemFailures` calls the message.
    pub id: String,
    pub trigger: Result<Trigger, Unreadable>,
}

/// Why a payload was not understood, and what was expected. One printable line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable(pub String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// These objects were written. Never empty.
    Objects(Vec<Created>),
    Sweep,
    /// One partition, by its landing or its compacted prefix.
    Prefix(String),
    /// The partitions of a time span. `from` precedes `to`.
    Range {
        from: DateTime<Utc>,
        to: DateTime<Utc>,
    },
    /// A [`partition_message`].
    Partition {
        pipeline: String,
        prefix: String,
    },
    /// A request to a function URL.
    Http(HttpRequest),
    /// Understood, and nothing to do: a test event, a delete, a restore.
    Ignored,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Created {
    /// `s3://bucket/key` with the key as a listing shows it, or a direct payload's URI or path as it was given.
    pub uri: String,
    /// The URI if the key was form-encoded after all. Sources disagree on whether EventBridge encodes keys.
    pub other_spelling: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRequest {
    pub method: String,
    /// As sent, still percent-encoded.
    pub path: String,
    /// Decoded, in order, repeats included.
    pub query: Vec<(String, String)>,
}

pub fn parse(payload: &Value) -> Delivery {
    match aws::queue_messages(payload) {
        Some(Ok(messages)) => Delivery::Queue(messages),
        Some(Err(unreadable)) => Delivery::Single(Err(unreadable)),
        None => Delivery::Single(trigger(payload, 0)),
    }
}

/// Reads a payload that lies inside `depth` envelopes.
fn trigger(payload: &Value, depth: usize) -> Result<Trigger, Unreadable> {
    aws::trigger(payload, depth).unwrap_or_else(|| direct::trigger(payload))
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unreadable {}
