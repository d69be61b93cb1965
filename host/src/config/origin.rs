//! An entry of a context's `http` list.

use serde::Deserialize;
use url::Url;

#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin {
    pub is_https: bool,
    /// In lower case, and an IPv6 address in brackets.
    pub host: String,
    pub port: u16,
}

impl TryFrom<String> for Origin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const SHAPE: &str =
            "expected a scheme, a host and perhaps a port, as in \"https://api.example.com\"";
        let url = Url::parse(&text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or(SHAPE)?;
        let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or(SHAPE)?;
        if host.contains('*') {
            return Err("list each host: `*` is no wildcard here");
        }
        // A path would look like a limit, and be none.
        if url.as_str() != url.origin().ascii_serialization() + "/" {
            return Err("an entry grants a whole host and port, so it has no path, query or login");
        }
        Ok(Self { is_https: url.scheme() == "https", host: host.to_owned(), port })
    }
}
