//! Database URLs. No message here repeats one: it may hold a password.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::did_you_mean;

#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum DatabaseUrl {
    Postgres(Box<PostgresUrl>),
    Sqlite(PathBuf),
}

/// Has no `Debug`, because of the password.
#[derive(Clone, Default, PartialEq)]
pub struct PostgresUrl {
    /// A name, an address, or the folder of a Unix socket.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub database: String,
    pub application_name: Option<String>,
    pub options: Option<String>,
    pub tls: TlsMode,
    pub root_certificate: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
}

/// libpq's `sslmode`, from the weakest to the strongest.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum TlsMode {
    Disable,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl DatabaseUrl {
    /// Names the database in logs and reports, with no password.
    pub fn label(&self) -> String {
        match self {
            Self::Postgres(url) => {
                format!("{}@{}:{}/{}", url.user, url.host, url.port, url.database)
            }
            Self::Sqlite(path) => path.display().to_string(),
        }
    }

    pub(super) fn resolve_in(&mut self, folder: &Path) {
        if let Self::Sqlite(path) = self {
            *path = folder.join(&*path);
        }
    }
}

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        match url.trim().split_once(':') {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(Box::new(url.parse()?))),
            Some(("sqlite", path)) => match path.strip_prefix("//").unwrap_or(path) {
                "" | ":memory:" => {
                    Err("a SQLite database is a file, as in sqlite:berth.db".to_owned())
                }
                path => Ok(Self::Sqlite(path.into())),
            },
            _ => Err("a database URL starts with postgres:// or sqlite:".to_owned()),
        }
    }
}

impl TryFrom<String> for DatabaseUrl {
    type Error = String;

    fn try_from(url: String) -> Result<Self, String> {
        url.parse()
    }
}

impl FromStr for PostgresUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const SHAPE: &str = "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE with one host; \
                             write / ? # @ in a password as %2F %3F %23 %40";
        const PARAMETERS: [&str; 10] = [
            "host",
            "port",
            "user",
            "password",
            "application_name",
            "options",
            "sslmode",
            "sslrootcert",
            "sslcert",
            "sslkey",
        ];
        let parsed = url::Url::parse(text).ok();
        // A bare / ? or # in a password would make the rest of it look like something that may be shown.
        let parsed = parsed
            .filter(|url| url.fragment().is_none() && !url.path().contains('@'))
            .ok_or(SHAPE)?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let mut url = Self {
            host: decode(parsed.host_str().unwrap_or_default().trim_matches(['[', ']'])),
            port: parsed.port().unwrap_or(5432),
            user: decode(parsed.username()),
            password: decode(parsed.password().unwrap_or_default()),
            database: decode(parsed.path().trim_start_matches('/')),
            ..Self::default()
        };
        for pair in parsed.query().into_iter().flat_map(|query| query.split('&')) {
            let (name, value) = pair.split_once('=').ok_or(SHAPE)?;
            let value = decode(value);
            match name {
                "host" => url.host = value,
                "port" => url.port = value.parse().map_err(|_| SHAPE)?,
                "user" => url.user = value,
                "password" => url.password = value,
                "application_name" => url.application_name = Some(value),
                "options" => url.options = Some(value),
                "sslmode" => url.tls = value.parse()?,
                "sslrootcert" => url.root_certificate = Some(value),
                "sslcert" => url.certificate = Some(value),
                "sslkey" => url.key = Some(value),
                _ => {
                    return Err(format!(
                        "the URL has a parameter that berth does not know{}",
                        did_you_mean(name, PARAMETERS)
                    ));
                }
            }
        }
        if url.host.is_empty() || url.host.contains(',') || url.user.is_empty() {
            return Err(SHAPE.to_owned());
        }
        if url.database.is_empty() {
            url.database.clone_from(&url.user);
        }
        Ok(url)
    }
}

impl FromStr for TlsMode {
    type Err = &'static str;

    fn from_str(mode: &str) -> Result<Self, Self::Err> {
        Ok(match mode {
            "disable" => Self::Disable,
            "allow" | "prefer" => Self::Prefer,
            "require" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" => Self::VerifyFull,
            _ => return Err("`sslmode` is disable, prefer, require, verify-ca or verify-full"),
        })
    }
}
