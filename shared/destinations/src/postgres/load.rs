//! One load's transaction.

use std::fmt::Write as _;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use chrono::Utc;
use filedge_base::{ContentHash, Error, Result, failpoint, printable};
use filedge_config::WriteMode;
use filedge_sql::postgres::{Connection, literal};
use futures::SinkExt;
use tokio_postgres::error::DbError;
use tokio_postgres::{CopyInSink, SimpleQueryMessage};

use super::copy::{Encoder, HEADER, Storage, TRAILER};
use super::{Target, modes, schema};
use crate::columns::{Found, HASH_COLUMN};
use crate::modes::ModeSql;
use crate::{Load, LoadError, Plan, Receipt};

use crate::columns::WORDS_WITHHELD;

const SEND_BYTES: usize = 128 << 10;
const LOCK_TIMEOUT: &str = "30s";
/// A worker that is merely busy must not be cut off by a short `stale_timeout_minutes`.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

/// The Audit DB says COMMITTED once the commit returns, so a commit that a crash could undo would lose its rows.
const BE_DURABLE: &str =
    "SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) fn application_name(run_id: &str) -> String {
    format!("filedge {run_id}")
}

pub(super) struct CopyLoad {
    target: Arc<Target>,
    connection: Connection,
    storage: Vec<Storage>,
    sink: Pin<Box<CopyInSink<Bytes>>>,
    encoder: Encoder,
    unsent: Vec<u8>,
    replaces: Vec<Receipt>,
}

impl CopyLoad {
    pub async fn begin(target: Arc<Target>, plan: &Plan) -> Result<Self> {
        let table = target.names.rows();
        let appends = matches!(target.pipeline.write_mode, WriteMode::Append);
        // Readers go on seeing the earlier rows.
        let lock = if appends { String::new() } else { format!("LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE;") };
        let mut opening = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}';
             SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL application_name = {};
             {BE_DURABLE}; {lock} {}",
            plan.patience.max(LEAST_PATIENCE).as_millis().min(i32::MAX as u128),
            literal(&application_name(&plan.run_id)),
            target.names.pin_columns(),
        );
        if appends && !plan.replaces.is_empty() {
            let hashes: Vec<_> = plan.replaces.iter().map(|receipt| format!("'{}'", receipt.hash)).collect();
            let _ = write!(opening, "DELETE FROM {table} WHERE {HASH_COLUMN} IN ({});", hashes.join(","));
        }

        let connection = target.pool.connection().await?;
        let answers = connection.simple_query(&opening).await.map_err(|error| connection.explain(&error))?;
        let mut storage =
            schema::storage(&target.pipeline, &answers.iter().filter_map(found_column).collect::<Vec<_>>())?;
        if matches!(target.pipeline.write_mode, WriteMode::Cdc(_)) {
            storage.insert(target.pipeline.columns.len(), Storage::Native);
        }
        let into = target.make_way(&connection, plan.snapshot.as_ref()).await?;
        let copy = format!("COPY {into} FROM STDIN (FORMAT binary)");
        let sink = Box::pin(connection.copy_in(&copy).await.map_err(|error| connection.explain(&error))?);
        let encoder = Encoder { ingested_at: Utc::now().timestamp_micros(), rows_encoded: 0 };
        Ok(Self {
            target,
            connection,
            storage,
            sink,
            encoder,
            unsent: HEADER.to_vec(),
            replaces: plan.replaces.clone(),
        })
    }

    async fn send(&mut self) -> Result<(), LoadError> {
        let chunk = std::mem::replace(&mut self.unsent, Vec::with_capacity(2 * SEND_BYTES));
        self.sink.feed(chunk.into()).await.map_err(|error| self.blame(&error))
    }

    /// The receipts and COMMIT travel as one message, so that a paused worker can never sit on a receipt's lock.
    fn closing(&self, receipts: &[Receipt]) -> String {
        let (table, name) = (self.target.names.receipts(), literal(&self.target.names.table));
        let mut closing = String::new();
        if !self.replaces.is_empty() {
            let old: Vec<_> = self.replaces.iter().map(|old| format!("('{}',{})", old.hash, old.generation)).collect();
            let _ = write!(
                closing,
                "DELETE FROM {table} WHERE table_name = {name} AND (content_hash, generation) IN ({});",
                old.join(",")
            );
        }
        // In hash order, so that two workers with overlapping groups cannot deadlock.
        let mut sorted = receipts.to_vec();
        sorted.sort_by_key(|receipt| receipt.hash);
        let values = |Receipt { hash, generation, rows, quarantined_rows, quarantine_path }: &Receipt| {
            let path = quarantine_path.as_deref().map_or("NULL".into(), literal);
            format!("({name},'{hash}',{generation},{rows},{quarantined_rows},{path})")
        };
        if !sorted.is_empty() {
            let _ = write!(
                closing,
                "INSERT INTO {table}
                     (table_name, content_hash, generation, row_count, quarantined_row_count, quarantine_path)
                 VALUES {};",
                sorted.iter().map(values).collect::<Vec<_>>().join(",")
            );
        }
        closing + "COMMIT"
    }

    /// Under `cdc`, takes the staged changes to the table.
    async fn apply_changes(&mut self) -> Result<(), LoadError> {
        let sql = self.target.mode_sql();
        let Some(changes) = sql.as_ref().and_then(ModeSql::changes) else { return Ok(()) };
        match modes::reduce(&self.connection, &changes).await.map_err(|error| self.blame(&error))? {
            Some(row_number) => Err(changes.tie_at(row_number)),
            None => self.connection.batch_execute(&changes.apply()).await.map_err(|error| self.blame(&error)),
        }
    }

    fn blame(&self, error: &tokio_postgres::Error) -> LoadError {
        let Some(reported) = error.as_db_error() else { return self.connection.explain(error).into() };
        let code = reported.code().code();
        if reported.table() == Some("_filedge_receipts") && code == "23505" {
            return crate::already_loaded();
        }
        // The server's own refusals name no value in their first line, but a trigger's code may.
        let is_secret = self.target.pipeline.has_secrets() && !names_no_value(reported);
        let words = if is_secret { WORDS_WITHHELD.into() } else { printable(reported.message()) };
        // Bad data, a broken constraint, a value too large to index, or a trigger's RAISE.
        if !["22", "23", "54", "P0001"].iter().any(|class| code.starts_with(class)) {
            let error = self.connection.explain(error);
            let is_from_trigger = reported.where_().is_some_and(|context| !context.starts_with("COPY "));
            let withheld = || Error::new(error.kind(), format!("a trigger failed: {words} (SQLSTATE {code})"));
            return if is_secret && is_from_trigger { withheld() } else { error }.into();
        }
        let (row, column) = reported.where_().map(position).unwrap_or_default();
        let column = column.map(|column| format!("column '{}': ", printable(column))).unwrap_or_default();
        let message = format!("{column}the table refused the row: {words} (SQLSTATE {code})");
        LoadError { error: Error::bad_file(message), row }
    }
}

/// A value that is too long, or a broken constraint.
fn names_no_value(reported: &DbError) -> bool {
    let code = reported.code().code();
    (code == "22001" || code.starts_with("23")) && reported.routine() != Some("exec_stmt_raise")
}

fn found_column(answer: &SimpleQueryMessage) -> Option<Found> {
    let SimpleQueryMessage::Row(row) = answer else { return None };
    let text = |index| row.try_get(index).ok().flatten();
    Some(Found { name: text(0)?.to_owned(), type_name: text(1)?.to_owned(), needs_value: text(2)? == "t" })
}

/// Reads `COPY orders, line 7, column note`, which a server in another language words differently.
fn position(context: &str) -> (Option<u64>, Option<&str>) {
    let copy_line = context.lines().rfind(|line| line.starts_with("COPY "));
    let Some((_, place)) = copy_line.and_then(|line| line.split_once(", line ")) else { return (None, None) };
    let (line, column) = place.split_once(", column ").map_or((place, None), |(line, column)| (line, Some(column)));
    (line.parse::<u64>().ok().and_then(|line| line.checked_sub(1)), column)
}

#[async_trait]
impl Load for CopyLoad {
    async fn write(&mut self, file: &ContentHash, rows: &RecordBatch) -> Result<(), LoadError> {
        self.encoder.encode(&self.target.pipeline, &self.storage, file, rows, &mut self.unsent)?;
        if self.unsent.len() >= SEND_BYTES {
            self.send().await?;
            failpoint("load-mid-copy");
        }
        Ok(())
    }

    async fn commit(mut self: Box<Self>, receipts: &[Receipt]) -> Result<(), LoadError> {
        self.unsent.extend_from_slice(TRAILER);
        self.send().await?;
        self.sink.as_mut().finish().await.map_err(|error| self.blame(&error))?;
        self.apply_changes().await?;
        failpoint("load-copied");
        self.connection.batch_execute(&self.closing(receipts)).await.map_err(|error| self.blame(&error))?;
        self.connection.release();
        Ok(())
    }
}
