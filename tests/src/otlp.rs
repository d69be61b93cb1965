//! The OpenTelemetry Collector's OTLP receiver, from `tests/peers/otlp`, and the spans that it got.

use std::net::TcpStream;
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;

use crate::peer::Peer;
use crate::{find, from_xtask, until};

/// Ids are hex, and attributes are JSON objects.
#[derive(Clone, Debug, Deserialize)]
pub struct Span {
    pub name: String,
    /// `Producer`, `Consumer`, `Client`, `Server`, `Internal` or `Unspecified`.
    pub kind: String,
    pub trace_id: String,
    pub span_id: String,
    /// Empty for a root.
    pub parent_id: String,
    pub start_ns: u64,
    pub end_ns: u64,
    pub attributes: Value,
    /// `Unset`, `Ok` or `Error`.
    pub status: String,
    pub status_message: String,
    /// Each one's trace id and span id.
    pub links: Vec<(String, String)>,
    /// Each one's name and attributes.
    pub events: Vec<(String, Value)>,
    pub scope: String,
    pub resource: Value,
}

pub struct Receiver {
    /// Each is a value for `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub grpc: String,
    pub http: String,
    peer: Peer<Span>,
}

impl Receiver {
    pub fn start() -> Self {
        let addresses = [(); 2].map(|()| xtask::ports::free().unwrap().to_string());
        let mut peer = Peer::start(Command::new(from_xtask("BERTH_TEST_OTLP")).args(&addresses));
        until("the OTLP receiver", || {
            assert!(!peer.has_ended(), "the OTLP receiver has ended");
            addresses.iter().all(|address| TcpStream::connect(address).is_ok())
        });
        let [grpc, http] = addresses.map(|address| format!("http://{address}"));
        Self { grpc, http, peer }
    }

    pub fn spans(&self) -> Vec<Span> {
        self.peer.lines()
    }

    /// All that have come, once they are at least this many.
    #[track_caller]
    pub fn await_spans(&self, count: usize) -> Vec<Span> {
        find("spans", || Some(self.spans()).filter(|spans| spans.len() >= count))
    }
}
