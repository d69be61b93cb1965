//! Loopback addresses for servers that bind them only once they have started.

use std::net::{SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

/// Below those that Linux hands out by itself, any of which another socket could get meanwhile.
const PORTS: Range<u32> = 10_000..32_000;
/// Keeps apart the ports of processes that started one after the other.
const PORTS_PER_PROCESS: u32 = 211;

/// One that is free now, and that this process has not been given lately.
pub fn free() -> Result<SocketAddr> {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = |_| {
        let step = std::process::id() * PORTS_PER_PROCESS + TRIED.fetch_add(1, Ordering::Relaxed);
        if_free((PORTS.start + step % PORTS.len() as u32) as u16)
    };
    PORTS.into_iter().find_map(next).context("no port is free")
}

pub fn if_free(port: u16) -> Option<SocketAddr> {
    TcpListener::bind(("127.0.0.1", port)).ok()?.local_addr().ok()
}
