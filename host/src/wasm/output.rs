//! What a guest prints: kept until its call ends, since only then is it known whether to show it.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use tracing::{info, warn};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

/// Per call and stream. The rest is dropped, without failing the call.
const MAX_CALL_BYTES: usize = 64 << 10;
const LINES_PER_SECOND: f64 = 1_000.0;
const BURST_LINES: f64 = 10_000.0;
/// A long line counts once more for each of these.
const LINE_BYTES: usize = 1024;

#[derive(Clone, Default)]
pub struct Capture(Arc<Mutex<Vec<u8>>>);

impl Capture {
    pub fn take(&self) -> Option<String> {
        let bytes = std::mem::take(&mut *self.0.lock());
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl IsTerminal for Capture {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Capture {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl OutputStream for Capture {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let mut kept = self.0.lock();
        let room = MAX_CALL_BYTES - kept.len();
        kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_CALL_BYTES)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Capture {
    async fn ready(&mut self) {}
}

/// One handler's share of the log: a token bucket.
pub struct OutputLog(Mutex<Bucket>);

struct Bucket {
    lines: f64,
    filled_at: Instant,
    warned_at: Option<Instant>,
}

impl OutputLog {
    pub fn new() -> Self {
        Self(Mutex::new(Bucket { lines: BURST_LINES, filled_at: Instant::now(), warned_at: None }))
    }

    pub fn write(&self, context: &str, handler: &str, event: &str, text: &str) {
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let mut bucket = self.0.lock();
            let now = Instant::now();
            let earned = (now - std::mem::replace(&mut bucket.filled_at, now)).as_secs_f64()
                * LINES_PER_SECOND;
            bucket.lines = (bucket.lines + earned).min(BURST_LINES);
            let cost = (1 + line.len() / LINE_BYTES) as f64;
            if bucket.lines < cost {
                if bucket.warned_at.is_none_or(|warned_at| (now - warned_at).as_secs() >= 10) {
                    bucket.warned_at = Some(now);
                    warn!(
                        context,
                        handler,
                        "the handler prints over {LINES_PER_SECOND} lines a second; the rest is dropped"
                    );
                }
                return;
            }
            bucket.lines -= cost;
            drop(bucket);
            info!(context, handler, event, line, "printed");
        }
    }
}
