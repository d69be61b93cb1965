//! Surveys for the console and the metrics. They run only while someone asks, and one at a time,
//! so that no number of requests burdens Kafka or the databases.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::{SharedBoard, report};
use crate::config::Settings;
use crate::kafka::Producer;
use crate::status::{Overview, Surveyor};

/// A survey this recent is shared.
const FRESH: Duration = Duration::from_secs(1);
/// Its client closes when nobody has asked for this long.
const IDLE: Duration = Duration::from_secs(120);
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Lookout {
    wanted: Arc<Notify>,
    latest: watch::Receiver<Option<(Instant, Arc<Overview>)>>,
}

impl Lookout {
    pub fn start(
        producer: Arc<Producer>,
        board: SharedBoard,
        settings: watch::Receiver<Arc<Settings>>,
    ) -> Self {
        let (publish, latest) = watch::channel(None);
        let lookout = Self { wanted: Arc::default(), latest };
        let wanted = lookout.wanted.clone();
        tokio::spawn(async move {
            loop {
                wanted.notified().await;
                let mut surveyor = Surveyor::new(Ok(producer.clone()));
                loop {
                    let (settings, stores) =
                        (settings.borrow().clone(), board.lock().databases.clone());
                    let overview =
                        surveyor.survey(&settings, &stores, Some(report(&board, None).await)).await;
                    publish.send_replace(Some((Instant::now(), Arc::new(overview))));
                    tokio::time::sleep(FRESH).await;
                    if tokio::time::timeout(IDLE, wanted.notified()).await.is_err() {
                        break;
                    }
                }
            }
        });
        lookout
    }

    /// If a new one takes too long, the one before stands in, up to this age.
    pub async fn overview(&self, max_age: Duration) -> Option<Arc<Overview>> {
        let mut latest = self.latest.clone();
        let within = |latest: &Option<(Instant, Arc<Overview>)>, max_age| {
            latest
                .clone()
                .filter(|(time, _)| time.elapsed() < max_age)
                .map(|(_, overview)| overview)
        };
        if within(&latest.borrow_and_update(), FRESH).is_none() {
            self.wanted.notify_one();
            let _ = tokio::time::timeout(PATIENCE, latest.changed()).await;
        }
        within(&latest.borrow(), max_age)
    }
}
