//! Ctrl-C for commands that have something to finish first.

use std::fs::File;
use std::io::{self, Read};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio_util::sync::CancellationToken;

use crate::app::Signals;

const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Cancelled by the first signal. The second ends the process.
pub fn on_signal() -> Result<CancellationToken> {
    let (mut signals, interrupted) = (Signals::listen()?, CancellationToken::new());
    let token = interrupted.clone();
    tokio::spawn(async move {
        signals.next().await;
        token.cancel();
        signals.next().await;
        std::process::exit(1);
    });
    Ok(interrupted)
}

/// A read of an idle pipe or terminal would outlast the signal.
pub struct Interruptible(pub File, pub CancellationToken);

impl Read for Interruptible {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, interrupted) = self;
        while !interrupted.is_cancelled() {
            if poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&PATIENCE))? > 0 {
                return file.read(buffer);
            }
        }
        Err(io::Error::other("interrupted"))
    }
}
