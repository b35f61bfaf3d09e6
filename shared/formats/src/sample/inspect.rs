//! A pipeline file that loads a sample.

use std::collections::HashMap;

use filedge_base::{Error, Result};
use filedge_config::{Format, MAX_COLUMNS, Pipeline};

use super::Sample;
use super::infer::{Candidate, Evidence, Verdict};
use super::yaml::{self, ColumnNames};
use crate::record::Cell;
use crate::{BadRow, Decoder, RejectedRow, parquet};

pub struct Inspection {
    /// The text of the pipeline file.
    pub pipeline: String,
    pub rows_read: u64,
    /// Whether the file has no more rows than those.
    pub is_whole_file: bool,
    pub columns: usize,
    /// The `source` of each column that deserves a look, and why.
    pub doubts: Vec<(String, String)>,
    /// Why the pipeline does not load the rows that were read, when no choice of types would.
    pub obstacle: Option<Error>,
}

/// The fields of a sample, in the order in which they first appear.
struct Survey {
    candidates: Vec<Candidate>,
    fields: Vec<(String, Evidence)>,
    positions: HashMap<String, usize>,
}

impl Survey {
    fn position(&mut self, name: &str, declared_type: Option<&str>) -> Result<usize> {
        if let Some(position) = self.positions.get(name) {
            return Ok(*position);
        }
        if self.fields.len() == MAX_COLUMNS {
            return Err(Error::bad_file(format!(
                "it has more fields than the limit of {MAX_COLUMNS} columns; write a pipeline file for those you need"
            )));
        }
        self.positions.insert(name.to_owned(), self.fields.len());
        self.fields.push((name.to_owned(), Evidence::new(&self.candidates, declared_type)));
        Ok(self.fields.len() - 1)
    }
}

impl Sample {
    /// Infers a pipeline from the first `max_rows` rows, and tries it on them.
    pub fn inspect(&self, max_rows: u64) -> Result<Inspection> {
        let head = self.detect()?;
        let reading = head.pipeline()?;
        let mut survey = Survey { candidates: Candidate::all(), fields: Vec::new(), positions: HashMap::new() };
        if reading.format == Format::Parquet && self.file.size() > 0 {
            for (name, declared_type) in parquet::column_types(&self.file)? {
                survey.position(&name, declared_type.as_deref())?;
            }
        }

        let is_typed = reading.format != Format::Csv;
        let mut rows = Decoder::new(&reading).raw(self.input());
        let mut rows_read = 0;
        while rows_read < max_rows {
            let Some(row) = rows.next().transpose()? else { break };
            rows_read += 1;
            for field in &row.fields {
                let position = survey.position(&field.name, None)?;
                let cell = Cell { kind: field.kind, text: &field.text };
                survey.fields[position].1.add(cell, row.line, &survey.candidates, is_typed);
            }
        }
        let is_whole_file = rows.next().is_none();

        let (mut columns, mut doubts, mut names) = (Vec::new(), Vec::new(), ColumnNames::new());
        for (source, evidence) in &survey.fields {
            if source.is_empty() {
                doubts.push((String::new(), "a field with no name cannot be a column, and is left out".to_owned()));
                continue;
            }
            let Verdict { settings, doubt } = evidence.verdict(&survey.candidates);
            let optional = if evidence.values < rows_read.max(1) { ", required: false" } else { "" };
            let dest = yaml::scalar(&names.take(source));
            columns.push(format!("  - {{source: {}, dest: {dest}, {settings}{optional}}}\n", yaml::scalar(source)));
            doubts.extend(doubt.map(|doubt| (source.clone(), doubt)));
        }
        if columns.is_empty() {
            return Err(Error::bad_file("it has no rows to infer columns from; choose a file that has some"));
        }

        let table = yaml::table_name(&self.name);
        let pipeline = format!(
            "{}dest_table: {}\nconnector: {{type: sqlite, url: \"sqlite:///{table}.db\"}}\ncolumns:\n{}",
            head.0,
            yaml::scalar(&table),
            columns.concat()
        );
        let obstacle = self.try_out(&pipeline, rows_read).err();
        Ok(Inspection { pipeline, rows_read, is_whole_file, columns: columns.len(), doubts, obstacle })
    }

    fn try_out(&self, pipeline: &str, rows: u64) -> Result<()> {
        let pipeline = Pipeline::parse(pipeline, "the pipeline file", &|_| None)?;
        let refuse = &mut |RejectedRow { line, column, reason, .. }| {
            Err(Error::bad_file(BadRow { line, column, reason }.to_string()))
        };
        self.check(pipeline, Some(rows), refuse).map(drop)
    }
}
