use std::path::PathBuf;

use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::{service, unique_name};

/// The CA that signed the server's certificate, which names `localhost` and not `127.0.0.1`.
pub fn postgres_ca() -> PathBuf {
    service("FILEDGE_TEST_POSTGRES_CA").into()
}

/// An empty PostgreSQL database and a superuser's connection to it. It goes when the server does.
pub struct Database {
    url: String,
    client: Client,
}

impl Database {
    pub async fn new() -> Self {
        Self::create(&service("FILEDGE_TEST_POSTGRES_URL")).await
    }

    pub(crate) async fn create(admin_url: &str) -> Self {
        let name = unique_name();
        connect(admin_url).await.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
        let url = format!("{}/{name}", admin_url.rsplit_once('/').unwrap().0);
        Self { client: connect(&url).await, url }
    }

    /// `postgresql://filedge:PASSWORD@127.0.0.1:PORT/NAME`, with no query string.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    pub fn name(&self) -> &str {
        self.url.rsplit_once('/').unwrap().1
    }

    pub fn password(&self) -> &str {
        self.url.split([':', '@']).nth(2).unwrap()
    }

    pub fn port(&self) -> u16 {
        self.url.parse::<tokio_postgres::Config>().unwrap().get_ports()[0]
    }

    pub(crate) fn url_through(&self, port: u16) -> String {
        self.url.replace(&format!(":{}/", self.port()), &format!(":{port}/"))
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Another connection, for a test that holds a transaction or a lock open.
    pub async fn connect(&self) -> Client {
        connect(&self.url).await
    }

    /// Replaces the connection that a restart of the server ended.
    pub async fn reconnect(&mut self) {
        self.client = self.connect().await;
    }

    /// Runs one or more statements.
    pub async fn execute(&self, sql: &str) {
        self.rows(sql).await;
    }

    /// The one number that a query such as `SELECT count(*) FROM orders` gives.
    pub async fn count(&self, sql: &str) -> i64 {
        let rows = self.rows(sql).await;
        let number = match rows.concat().as_slice() {
            [Some(value)] => value.parse().ok(),
            _ => None,
        };
        number.unwrap_or_else(|| panic!("`{sql}` gave {rows:?}, not one number"))
    }

    /// Each value in PostgreSQL's text form, with times in UTC.
    pub async fn rows(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let messages = self.client.simple_query(sql).await.unwrap_or_else(|error| panic!("`{sql}`: {error:?}"));
        let values = |message| match message {
            SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|i| row.get(i).map(String::from)).collect()),
            _ => None,
        };
        messages.into_iter().filter_map(values).collect()
    }
}

async fn connect(url: &str) -> Client {
    let connected = tokio_postgres::connect(url, NoTls).await;
    let (client, connection) = connected.unwrap_or_else(|error| panic!("no PostgreSQL ({error:?}): run make test"));
    tokio::spawn(connection);
    client
}
