//! The databases in use, each with its relay, its liaison and its inbox's pruning.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::debug;

use super::liaison;
use crate::admin::SharedBoard;
use crate::config::{DatabaseUrl, Settings};
use crate::kafka::Producer;
use crate::relay;
use crate::store::{ForeignTable, Store};

/// Between two steps while old marks remain, so that pruning never takes much of the database.
const PRUNE_PAUSE: Duration = Duration::from_millis(20);
const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Databases {
    settings: Arc<Settings>,
    publisher: Arc<Producer>,
    board: SharedBoard,
    /// One that the settings stop naming stays until a restart, so that its outbox is drained.
    open: Mutex<Vec<Arc<Store>>>,
    relays: TaskTracker,
    stop: CancellationToken,
}

impl Databases {
    pub fn new(settings: Arc<Settings>, publisher: Arc<Producer>, board: SharedBoard) -> Self {
        Self {
            settings,
            publisher,
            board,
            open: Mutex::default(),
            relays: TaskTracker::new(),
            stop: CancellationToken::new(),
        }
    }

    pub fn get(&self, url: &DatabaseUrl) -> Arc<Store> {
        let mut open = self.open.lock();
        if let Some(store) = open.iter().find(|store| store.url == *url) {
            return store.clone();
        }
        let store = Store::new(url, &self.settings.database);
        self.relays.spawn(relay::run(
            store.clone(),
            self.publisher.clone(),
            self.settings.routes.clone(),
            self.stop.clone(),
        ));
        // The in-process broker forgets what it is sent, and these tables are not berth's to lose.
        let is_kept = !self.publisher.cluster.is_in_process();
        for outbox in self.settings.outboxes_in(url).filter(|_| is_kept) {
            self.relays.spawn(relay::drain(
                ForeignTable::new(store.clone(), outbox.clone()),
                self.publisher.clone(),
                self.settings.routes.clone(),
                self.stop.clone(),
            ));
        }
        self.relays.spawn(liaison::run(store.clone(), self.board.clone(), self.stop.clone()));
        tokio::spawn(prune(store.clone(), self.settings.database.inbox_retention));
        open.push(store.clone());
        store
    }

    /// Each relay ends its round, and gives up its lease. The host takes its reports back.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.relays.close();
        self.relays.wait().await;
    }
}

async fn prune(store: Arc<Store>, retention: Duration) {
    loop {
        let has_more = store
            .prune_inbox(retention)
            .await
            .inspect_err(|error| debug!(%error, "cannot prune the inbox"));
        tokio::time::sleep(if has_more.unwrap_or(false) { PRUNE_PAUSE } else { PRUNE_INTERVAL })
            .await;
    }
}
