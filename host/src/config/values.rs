//! The kinds of value that settings take. No message here repeats the value: it may be a secret.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;
use serde::de::{Deserializer, Error};

/// Far beyond any use, and safe to add to a clock.
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub fn parse_duration(text: &str) -> Option<Duration> {
    // humantime reads "5M" as five months.
    humantime::parse_duration(text).ok().filter(|_| !text.contains('M'))
}

pub fn duration<'de, D: Deserializer<'de>>(value: D) -> Result<Duration, D::Error> {
    let parsed = String::deserialize(value).ok().and_then(|text| parse_duration(&text));
    parsed.filter(|duration| *duration <= MAX_DURATION).ok_or_else(|| {
        Error::custom("expected a duration such as \"200ms\", \"5s\", \"1h\" or \"30d\"")
    })
}

pub fn some_duration<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Duration>, D::Error> {
    duration(value).map(Some)
}

pub fn positive_duration<'de, D: Deserializer<'de>>(value: D) -> Result<Duration, D::Error> {
    Some(duration(value)?)
        .filter(|duration| duration.as_millis() > 0)
        .ok_or_else(|| Error::custom("expected a duration of at least \"1ms\""))
}

pub fn count<'de, D: Deserializer<'de>, const MAX: u32>(value: D) -> Result<u32, D::Error> {
    let count = u32::deserialize(value).ok().filter(|count| (1..=MAX).contains(count));
    count.ok_or_else(|| Error::custom(format!("expected a whole number from 1 to {MAX}")))
}

pub fn factor<'de, D: Deserializer<'de>>(value: D) -> Result<f64, D::Error> {
    let factor = f64::deserialize(value).ok().filter(|factor| (1.0..=1000.0).contains(factor));
    factor.ok_or_else(|| Error::custom("expected a number from 1.0 to 1000.0"))
}

pub fn memory<'de, D: Deserializer<'de>>(value: D) -> Result<usize, D::Error> {
    let size = String::deserialize(value).ok().and_then(|text| text.parse::<ByteSize>().ok());
    size.filter(|size| (ByteSize::mib(1)..=ByteSize::gib(64)).contains(size))
        .and_then(|size| size.as_u64().try_into().ok())
        .ok_or_else(|| Error::custom("expected a size from \"1MiB\" to \"64GiB\""))
}

pub fn listen_address<'de, D: Deserializer<'de>>(value: D) -> Result<Option<SocketAddr>, D::Error> {
    let address =
        String::deserialize(value).ok().and_then(|text| text.to_socket_addrs().ok()?.next());
    address.map(Some).ok_or_else(|| Error::custom("expected an address such as \"127.0.0.1:9464\""))
}

/// A string, number or boolean, as text.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Scalar(pub String);

impl TryFrom<toml::Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Array(_) | toml::Value::Table(_) => {
                Err("expected a string, a number or a boolean")
            }
            other => Ok(Self(other.to_string())),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct OneOrMany(pub Vec<String>);

impl TryFrom<toml::Value> for OneOrMany {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let items: Option<Vec<String>> = match value {
            toml::Value::String(one) => Some(vec![one]),
            many => many.try_into().ok(),
        };
        items
            .filter(|items| !items.is_empty())
            .map(Self)
            .ok_or("expected a string or a list of strings")
    }
}
