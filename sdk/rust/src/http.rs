//! Requests to the origins that the context lists.

use std::time::Duration;

use crate::bindings::berth::handler::http;
pub use crate::bindings::berth::handler::http::Response;
use crate::failure::milliseconds;
use crate::{Failure, Result};

#[must_use = "a request leaves only by `send`"]
pub struct Request(http::Request);

pub fn get(url: &str) -> Request {
    request("GET", url)
}

pub fn post(url: &str) -> Request {
    request("POST", url)
}

pub fn request(method: &str, url: &str) -> Request {
    let (method, url) = (method.to_owned(), url.to_owned());
    Request(http::Request { method, url, headers: vec![], body: vec![], timeout_ms: None })
}

impl Request {
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.headers.push((name.to_owned(), value.into()));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self(http::Request { body: body.into(), ..self.0 })
    }

    pub fn json(self, body: &impl serde::Serialize) -> Result<Self> {
        Ok(self.header("content-type", "application/json").body(serde_json::to_vec(body)?))
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self(http::Request { timeout_ms: Some(milliseconds(timeout)), ..self.0 })
    }

    /// Any status is a response.
    pub fn send(self) -> Result<Response> {
        http::send(&self.0).map_err(Failure)
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter();
        headers.find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T> {
        Ok(serde_json::from_slice(&self.body)?)
    }
}
