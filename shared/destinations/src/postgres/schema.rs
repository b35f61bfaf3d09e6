//! Finding the table in the catalog, and creating it with its receipts.

use filedge_base::{ContentHash, Error, Result};
use filedge_config::{ColumnType, Pipeline};
use filedge_sql::postgres::{Pool, literal};
use filedge_sql::{Database, quoted};

use super::copy::Storage;
use crate::columns::{self, Found, HASH_COLUMN};
use crate::{RECEIPTS_VERSION, refuse_newer_receipts};

const MAX_IDENTIFIER_BYTES: usize = 63;

/// One row per column, or one with no column if the table does not exist.
const CATALOG: &str = "
    WITH target AS (
        SELECT c.oid, coalesce(n.nspname::text, $1, current_schema()::text) AS schema_name
        FROM (SELECT to_regclass($2) AS oid) AS wanted
        LEFT JOIN pg_class AS c ON c.oid = wanted.oid LEFT JOIN pg_namespace AS n ON n.oid = c.relnamespace
    ), place AS (
        SELECT *, to_regnamespace(quote_ident(schema_name)) AS schema_oid,
               to_regclass(quote_ident(schema_name) || '._filedge_receipts') AS receipts FROM target
    )
    SELECT current_database()::text, schema_name, receipts IS NOT NULL,
           CASE WHEN current_setting('transaction_read_only') = 'on' THEN 'the database is read-only'
                WHEN NOT has_table_privilege(oid, 'INSERT') THEN 'this role may not insert into the table'
                WHEN NOT has_table_privilege(receipts, 'INSERT') THEN 'this role may not insert into _filedge_receipts'
                WHEN oid IS NOT NULL AND receipts IS NOT NULL THEN NULL
                WHEN NOT coalesce(has_schema_privilege(schema_oid, 'CREATE'),
                                  has_database_privilege(current_database(), 'CREATE'))
                    THEN 'this role may not create tables in the schema'
           END,
           a.attname::text, format_type(a.atttypid, NULL), a.attnotnull AND NOT a.atthasdef AND a.attidentity = ''
    FROM place LEFT JOIN pg_attribute AS a ON a.attrelid = place.oid AND a.attnum > 0 AND NOT a.attisdropped";

/// Unquoted, with the search path resolved.
pub(super) struct Names {
    database: String,
    schema: String,
    pub table: String,
}

impl Names {
    pub fn rows(&self) -> String {
        self.qualified(&self.table)
    }

    pub fn receipts(&self) -> String {
        self.qualified("_filedge_receipts")
    }

    fn registry(&self) -> String {
        self.qualified("_filedge_tables")
    }

    fn qualified(&self, name: &str) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(name))
    }

    /// PostgreSQL cuts a long name short, which could make two tables' indexes collide.
    fn hash_index(&self) -> String {
        let name = format!("{}{HASH_COLUMN}_idx", self.table);
        if name.len() <= MAX_IDENTIFIER_BYTES {
            return quoted(&name);
        }
        let kept = &self.table[..self.table.floor_char_boundary(40)];
        quoted(&format!("{kept}_{}_idx", ContentHash::of(self.table.as_bytes()).short()))
    }
}

pub(super) struct Catalog {
    pub names: Names,
    /// `None` if the table does not exist.
    pub storage: Option<Vec<Storage>>,
    has_receipts: bool,
    /// Why this role could not load.
    pub obstacle: Option<String>,
}

impl Catalog {
    pub async fn read(pool: &Pool, pipeline: &Pipeline) -> Result<Self> {
        let table = &pipeline.dest_table;
        let spelling: Vec<_> = table.schema.iter().chain([&table.name]).map(|part| quoted(part)).collect();
        let rows = pool.query(CATALOG, &[table.schema.as_deref().into(), spelling.join(".").into()]).await?;

        let mut catalog = None;
        let mut found = Vec::new();
        for mut row in rows {
            let database = row.text()?;
            let schema = row.optional_text()?.ok_or_else(|| {
                Error::config("the destination's search_path holds no schema; write dest_table as schema.table")
            })?;
            let names = Names { database, schema, table: table.name.clone() };
            let has_receipts = row.flag()?;
            let obstacle = row.optional_text()?.map(|reason| format!("cannot load {}: {reason}", names.rows()));
            catalog = Some(Self { names, storage: None, has_receipts, obstacle });
            if let Some(name) = row.optional_text()? {
                found.push(Found { name, type_name: row.text()?, needs_value: row.flag()? });
            }
        }
        let mut catalog = catalog.ok_or_else(|| Error::internal("the catalog query returned no row"))?;
        if !found.is_empty() {
            catalog.storage = Some(columns::compare(pipeline, &found, type_name, Storage::accept)?);
        }
        Ok(catalog)
    }

    pub fn identity(&self) -> String {
        let Names { database, schema, table } = &self.names;
        format!("postgres:{database}.{schema}.{table}")
    }

    /// Whether the table's receipts have been set up.
    pub async fn is_registered(&self, pool: &Pool) -> Result<bool> {
        if !self.has_receipts {
            return Ok(false);
        }
        let statement = format!("SELECT format_version FROM {} WHERE table_name = $1", self.names.registry());
        match pool.query(&statement, &[self.names.table.as_str().into()]).await?.pop() {
            Some(mut row) => refuse_newer_receipts(row.count()?).map(|()| true),
            None => Ok(false),
        }
    }

    /// Decides afresh what is missing, since it runs under a lock that a rival may have held first.
    pub fn creation_script(&self, pipeline: &Pipeline) -> String {
        let names = &self.names;
        let (rows, receipts, registry) = (names.rows(), names.receipts(), names.registry());
        let (schema, name) = (quoted(&names.schema), literal(&names.table));
        let is_missing = |table: &str| format!("to_regclass({}) IS NULL", literal(table));
        let body = format!(
            "BEGIN
            IF to_regnamespace({}) IS NULL THEN CREATE SCHEMA {schema}; END IF;
            IF {} THEN
                CREATE TABLE {receipts} (
                    table_name TEXT COLLATE \"C\" NOT NULL, content_hash TEXT COLLATE \"C\" NOT NULL,
                    generation BIGINT NOT NULL, row_count BIGINT NOT NULL, quarantined_row_count BIGINT NOT NULL,
                    loaded_at TIMESTAMPTZ NOT NULL DEFAULT now(), PRIMARY KEY (table_name, content_hash));
                CREATE TABLE IF NOT EXISTS {registry} (table_name TEXT PRIMARY KEY, format_version INTEGER NOT NULL);
                DELETE FROM {registry};
            END IF;
            IF {} THEN
                CREATE TABLE {rows} (_id BIGSERIAL PRIMARY KEY, {});
                CREATE INDEX IF NOT EXISTS {} ON {rows} ({HASH_COLUMN});
                DELETE FROM {receipts} WHERE table_name = {name};
            END IF;
            INSERT INTO {registry} VALUES ({name}, {RECEIPTS_VERSION}) ON CONFLICT DO NOTHING;
            IF FOUND THEN
                INSERT INTO {receipts} SELECT {name}, {HASH_COLUMN}, 0, count(*), 0 FROM {rows}
                WHERE {HASH_COLUMN} IS NOT NULL GROUP BY {HASH_COLUMN} ON CONFLICT DO NOTHING;
            END IF;
            END",
            literal(&schema),
            is_missing(&receipts),
            is_missing(&rows),
            columns::definitions(pipeline, type_name),
            names.hash_index(),
        );
        format!("DO {}", literal(&body))
    }
}

fn type_name(kind: ColumnType) -> &'static str {
    match kind {
        ColumnType::String => "text",
        ColumnType::Integer => "bigint",
        ColumnType::Float => "double precision",
        ColumnType::Boolean => "boolean",
        ColumnType::Date => "date",
        ColumnType::Timestamp => "timestamp with time zone",
    }
}
