//! Every row that a load would refuse.

use filedge_base::Result;
use filedge_config::Pipeline;

use super::Sample;
use crate::{Decoder, RejectedRow};

#[derive(Debug, Default, PartialEq)]
pub struct Validation {
    pub rows_checked: u64,
    pub bad_rows: u64,
    pub undeclared_columns: Vec<String>,
}

impl Sample {
    /// Converts up to `max_rows` rows as a load would, and hands each bad one to `report` as it is found.
    pub fn validate(
        &self,
        pipeline: &Pipeline,
        max_rows: Option<u64>,
        report: &mut dyn FnMut(RejectedRow) -> Result<()>,
    ) -> Result<Validation> {
        self.check(self.overriding(pipeline)?, max_rows, report)
    }

    pub(super) fn check(
        &self,
        mut pipeline: Pipeline,
        max_rows: Option<u64>,
        report: &mut dyn FnMut(RejectedRow) -> Result<()>,
    ) -> Result<Validation> {
        if max_rows.is_some() {
            // A longer batch would reach past the last row, where there may be damage.
            pipeline.batch_size = 1;
        }
        let max_rows = max_rows.unwrap_or(u64::MAX);
        let mut rows = Decoder::new(&pipeline.with_operation_column()).lenient().open(self.input());
        let mut validation = Validation::default();
        while validation.rows_checked < max_rows {
            let Some(batch) = rows.next().transpose()? else { break };
            let read = validation.rows_checked + (batch.lines.len() + batch.rejected.len()) as u64;
            validation.rows_checked = read.min(max_rows);
            for bad in batch.rejected.into_iter().filter(|bad| bad.row_number <= max_rows) {
                validation.bad_rows += 1;
                report(bad)?;
            }
        }
        Ok(Validation { undeclared_columns: rows.undeclared(), ..validation })
    }
}
