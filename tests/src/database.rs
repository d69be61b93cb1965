//! A database of one test's own, seen as an application sees it.

use std::path::Path;
use std::sync::{LazyLock, Mutex};

use tokio::runtime::Runtime;
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

/// ddd-ts-kit's table, with defaults for the columns that its code would fill.
pub const KIT_OUTBOX: &str = "create table outbox (id text primary key, sequence bigint generated always as identity, type text not null,
    version integer not null default 1, occurred_at text not null default '2027-01-02T12:00:00.250+02:00', payload jsonb,
    traceparent text, correlation_id text, status text not null default 'pending', attempts integer not null default 0,
    next_attempt_at timestamptz not null default 'epoch', last_error_code text, published_at timestamptz,
    created_at timestamptz not null default now());
  create index outbox_pending_idx on outbox (next_attempt_at, sequence) where status = 'pending'";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Postgres,
    Sqlite,
}

pub enum Connection {
    Postgres(Client),
    Sqlite(Mutex<rusqlite::Connection>),
}

pub struct Database {
    pub url: String,
    pub name: String,
    connection: Connection,
}

fn server_url() -> String {
    crate::from_xtask("BERTH_TEST_DATABASE")
}

/// The PostgreSQL server's host, port and login.
pub fn server() -> (String, u16, Config) {
    let config: Config = server_url().parse().unwrap();
    let Host::Tcp(host) = &config.get_hosts()[0] else {
        panic!("BERTH_TEST_DATABASE must name a TCP port")
    };
    (host.clone(), config.get_ports()[0], config)
}

pub fn password() -> String {
    String::from_utf8(server().2.get_password().unwrap().to_vec()).unwrap()
}

pub fn postgres_client(url: &str) -> Client {
    let (client, connection) = RUNTIME.block_on(tokio_postgres::connect(url, NoTls)).unwrap();
    RUNTIME.spawn(connection);
    client
}

impl Connection {
    pub fn open(url: &str) -> Self {
        match url.strip_prefix("sqlite:") {
            Some(path) => {
                let connection = rusqlite::Connection::open(path).unwrap();
                connection.busy_timeout(crate::PATIENCE).unwrap();
                Self::Sqlite(connection.into())
            }
            None => Self::Postgres(postgres_client(url)),
        }
    }

    #[track_caller]
    pub fn execute(&self, script: &str) {
        match self {
            Self::Postgres(client) => RUNTIME.block_on(client.batch_execute(script)).unwrap(),
            Self::Sqlite(connection) => connection.lock().unwrap().execute_batch(script).unwrap(),
        }
    }

    /// The first column, as text.
    #[track_caller]
    pub fn column(&self, query: &str) -> Vec<String> {
        match self {
            Self::Postgres(client) => {
                let first = |message| match message {
                    SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
                    _ => None,
                };
                RUNTIME
                    .block_on(client.simple_query(query))
                    .unwrap()
                    .into_iter()
                    .filter_map(first)
                    .collect()
            }
            Self::Sqlite(connection) => {
                let connection = connection.lock().unwrap();
                let mut statement = connection.prepare(&format!("with result(cell) as ({query}) select coalesce(cast(cell as text), '') from result")).unwrap();
                statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
        }
    }

    /// `from` is a table, with any condition.
    #[track_caller]
    pub fn count(&self, from: &str) -> usize {
        self.column(&format!("select count(*) from {from}"))[0].parse().unwrap()
    }
}

impl Database {
    pub fn create(engine: Engine, name: &str, folder: &Path) -> Self {
        let url = match engine {
            Engine::Sqlite => format!("sqlite:{}", folder.join("test.sqlite").display()),
            Engine::Postgres => {
                Connection::open(&server_url()).execute(&format!("create database \"{name}\""));
                format!("{}/{name}?sslmode=disable", server_url().rsplit_once('/').unwrap().0)
            }
        };
        Self { connection: Connection::open(&url), name: name.to_owned(), url }
    }

    /// Its URL with another address, such as a proxy's.
    pub fn url_through(&self, address: &str) -> String {
        let (host, port, _) = server();
        self.url.replace(&format!("{host}:{port}"), address)
    }

    pub fn another_connection(&self) -> Connection {
        Connection::open(&self.url)
    }
}

impl std::ops::Deref for Database {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if matches!(self.connection, Connection::Postgres(_)) && !std::thread::panicking() {
            Connection::open(&server_url())
                .execute(&format!("drop database \"{}\" with (force)", self.name));
        }
    }
}
