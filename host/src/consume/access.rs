//! Which of a context's topics the login may not read.
//!
//! The client tells of a denied fetch once, with no topic, and never of its end. So this asks.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use super::event::Event;
use super::session::Session;

const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Access {
    denied: BTreeSet<String>,
    /// Topics that are to be asked about, or are being asked about.
    suspects: BTreeSet<String>,
    is_checking: bool,
}

impl Session {
    pub fn unreadable_topics(&self) -> BTreeSet<String> {
        &self.access.denied & &self.subscribed
    }

    pub fn start_access_check(&mut self) {
        if self.access.is_checking {
            return;
        }
        let is_news = self.consumer.take_topic_denial();
        if is_news {
            self.access.suspects.clone_from(&self.subscribed);
        }
        // Also one that was dropped for a while: the client would not tell of it again.
        self.access.suspects.extend(self.access.denied.iter().cloned());
        self.access.suspects.retain(|topic| self.subscribed.contains(topic));
        if self.access.suspects.is_empty() {
            return;
        }
        self.access.is_checking = true;
        let (offsets, events, suspects) =
            (self.consumer.offsets(), self.events.clone(), self.access.suspects.clone());
        self.tokio.spawn_blocking(move || {
            if !is_news {
                std::thread::sleep(RECHECK_INTERVAL);
            }
            drop(events.send(Event::Denied(offsets.unreadable(suspects))));
        });
    }

    /// With no answer, the suspects stay for the next check.
    pub fn finish_access_check(&mut self, denied: Result<BTreeSet<String>>) {
        self.access.is_checking = false;
        if let Ok(denied) = denied {
            let asked = std::mem::take(&mut self.access.suspects);
            self.access.denied.retain(|topic| !asked.contains(topic));
            self.access.denied.extend(denied);
        }
    }
}
