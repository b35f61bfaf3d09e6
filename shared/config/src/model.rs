use std::time::Duration;

/// One validated pipeline file.
#[derive(Clone, Debug)]
pub struct Pipeline {
    /// Names the pipeline in partition rows, logs and metrics. Defaults to `dest_table`.
    pub name: String,
    pub format: Format,
    pub dest_table: TableName,
    /// Replaces the table's derived identity in the Audit DB.
    pub destination_id: Option<String>,
    pub connector: Connector,
    pub columns: Vec<Column>,
    pub retry_cap: u32,
    pub stale_timeout: Duration,
    pub batch_size: usize,
    /// The most destination connections that one worker opens.
    pub concurrency: usize,
    pub file_pattern: Option<FilePattern>,
    pub source: Option<Source>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Ndjson,
    Csv,
}

/// `table` or `schema.table`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug)]
pub enum Connector {
    /// With no `url`, the destination reads `DATABASE_URL` when it first connects.
    Postgres {
        url: Option<String>,
    },
    Sqlite {
        url: String,
    },
}

#[derive(Clone, Debug)]
pub struct Column {
    pub source: String,
    pub dest: String,
    pub kind: ColumnType,
    pub required: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    String,
    Integer,
    Float,
    Boolean,
    Date,
    Timestamp,
}

#[derive(Clone, Debug)]
pub struct FilePattern(globset::GlobMatcher);

/// The `source:` block, which the functions and `filedge sweep` need.
#[derive(Clone, Debug)]
pub struct Source {
    pub landing: String,
    /// With no `partition` key this has no segments, and the landing prefix is the one partition.
    pub partition: PartitionTemplate,
    pub close_marker: Option<String>,
    pub close_after: Option<Duration>,
    pub lookback: Duration,
    pub compact: Option<Compaction>,
}

#[derive(Clone, Debug)]
pub struct Compaction {
    pub output: String,
    pub max_files: usize,
    pub compress: bool,
    pub delete_source: bool,
}

#[derive(Clone, Debug)]
pub struct PartitionTemplate;
