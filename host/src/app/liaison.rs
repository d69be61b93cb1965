//! The host's exchange with operators through one database: it reads their orders, and reports itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use crate::admin::{self, SharedBoard};
use crate::status::{HostReport, REPORT_INTERVAL};
use crate::store::Store;

const STEERING_INTERVAL: Duration = Duration::from_millis(500);
/// After an order, the report comes this soon, for the command that waits to see it obeyed.
const OBEDIENCE: Duration = Duration::from_millis(200);
/// A report that stays behind expires by itself.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(1);

struct Reporter<'a> {
    store: &'a Store,
    id: String,
    /// What the database has.
    written: Option<String>,
    /// When each context had settled how many records.
    settled: BTreeMap<String, (Instant, u64)>,
}

pub async fn run(store: Arc<Store>, board: SharedBoard, stop: CancellationToken) {
    let id = uuid::Uuid::now_v7().to_string();
    let mut reporter = Reporter { store: &store, id, written: None, settled: BTreeMap::new() };
    let steered = Notify::new();
    // Side by side, because on SQLite a report waits for the handlers' transactions.
    tokio::select! {
        () = stop.cancelled() => {}
        () = follow_steering(&store, &board, &steered) => {}
        () = reporter.keep_reporting(&board, &steered) => {}
    }
    let _ = tokio::time::timeout(WITHDRAWAL_TIMEOUT, store.withdraw_report(&reporter.id)).await;
}

async fn follow_steering(store: &Store, board: &SharedBoard, steered: &Notify) {
    loop {
        if store.refresh_steering().await {
            board.lock().contexts.values().flatten().for_each(|(_, line)| line.tell_of_steering());
            steered.notify_one();
        }
        tokio::time::sleep(STEERING_INTERVAL).await;
    }
}

impl Reporter<'_> {
    async fn keep_reporting(&mut self, board: &SharedBoard, steered: &Notify) {
        loop {
            let report = admin::report(board, Some(&self.store.url)).await;
            if let Err(error) = self.write(report).await {
                debug!(%error, "cannot report to the database");
            }
            if tokio::time::timeout(REPORT_INTERVAL, steered.notified()).await.is_ok() {
                tokio::time::sleep(OBEDIENCE).await;
            }
        }
    }

    async fn write(&mut self, mut report: HostReport) -> Result<()> {
        let (now, earlier) = (Instant::now(), std::mem::take(&mut self.settled));
        for (name, context) in &mut report.contexts {
            let settled = context.status.tally.settled();
            context.per_second = earlier.get(name).map(|(then, before)| {
                (settled.saturating_sub(*before) as f64 / (now - *then).as_secs_f64() * 10.0)
                    .round()
                    / 10.0
            });
            self.settled.insert(name.clone(), (now, settled));
        }

        let text = serde_json::to_string(&report)?;
        let is_same = self.written.take().is_some_and(|written| written == text);
        if !(is_same && self.store.renew_report(&self.id).await?) {
            self.store.write_report(&self.id, &text).await?;
        }
        self.written = Some(text);

        for (name, context) in &report.contexts {
            for skip in &context.status.spent_skips {
                self.store.withdraw_skip(name, skip).await?;
            }
        }
        Ok(())
    }
}
