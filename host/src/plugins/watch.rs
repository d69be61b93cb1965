//! When to look at the folders again. Events only make that sooner: some volumes send none.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tracing::debug;

const RESCAN_INTERVAL: Duration = Duration::from_secs(1);
/// Lets a burst of events end.
const DEBOUNCE: Duration = Duration::from_millis(30);

pub struct Watch {
    watcher: Option<RecommendedWatcher>,
    touched: Arc<Notify>,
}

impl Watch {
    pub fn new() -> Self {
        let touched = Arc::new(Notify::new());
        let signal = touched.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            // Our own scans cause access events.
            if !event.is_ok_and(|event| event.kind.is_access()) {
                signal.notify_one();
            }
        });
        Self {
            watcher: watcher.inspect_err(|error| debug!(%error, "no file events")).ok(),
            touched,
        }
    }

    /// Not its subfolders, where a handler's build may be at work.
    pub fn add(&mut self, folder: &Path) {
        if let Some(Err(error)) =
            self.watcher.as_mut().map(|watcher| watcher.watch(folder, RecursiveMode::NonRecursive))
        {
            debug!(%error, "no file events");
        }
    }

    pub async fn next_scan(&self) {
        if tokio::time::timeout(RESCAN_INTERVAL, self.touched.notified()).await.is_ok() {
            tokio::time::sleep(DEBOUNCE).await;
        }
    }
}
