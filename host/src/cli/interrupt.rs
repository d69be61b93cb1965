//! Ctrl-C for commands that have something to finish first.

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use crate::app::Signals;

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
