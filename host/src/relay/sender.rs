//! Sends a part's rows in waves, each with one row of every key, unless `express` can take them.
//!
//! An idempotent producer still allows gaps, so a key's next row leaves only after the one before
//! it is acknowledged. That also keeps first copies in order if a frozen owner wakes and goes on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_core::envelope::id_for_logs;
use berth_core::failure::Code;
use berth_core::formats::Unfit;
use berth_core::retry::Backoff;
use foldhash::{HashMap, HashSet};
use tracing::{error, warn};

use super::busy_keys::Tail;
use super::express::Express;
use super::lanes::{self, Lane};
use super::outgoing::Outgoing;
use crate::kafka::{Acknowledgement, Producer, PublishError, TopicSpec};
use crate::store::Settlement;
use crate::telemetry::metrics::METRICS;

/// A row that takes longer is set aside, so that one slow partition holds up only its own keys.
const WAVE_PATIENCE: Duration = Duration::from_secs(1);
/// No wave starts later than this into a part. The rest is read again.
const PART_TIME: Duration = Duration::from_secs(1);
/// While this many wait for an answer, the relay takes no new rows.
const MAX_LATE: usize = 50_000;
const RETRY: Backoff =
    Backoff { initial: Duration::from_millis(500), max: Duration::from_secs(30) };

pub struct Sender {
    producer: Arc<Producer>,
    express: Express,
    /// Only a table that can keep held rows out of its reads gains by that.
    holds_busy_keys: bool,
    /// Those that are known to exist.
    topics: HashSet<String>,
    /// Those that were, before a row failed.
    doubted_topics: HashSet<String>,
    /// Set aside, and still on their way since then.
    late: Vec<(Outgoing, Acknowledgement, Instant)>,
}

#[derive(Default)]
struct Round {
    settlement: Settlement,
    /// Lanes with a row that did not go.
    stopped: HashSet<String>,
    /// Topics that could not be made, so that each is tried once.
    missing_topics: HashSet<String>,
    has_warned: bool,
}

impl Sender {
    pub fn new(producer: Arc<Producer>) -> Self {
        Self {
            express: Express::new(producer.cluster.clone()),
            producer,
            holds_busy_keys: false,
            topics: HashSet::default(),
            doubted_topics: HashSet::default(),
            late: Vec::new(),
        }
    }

    pub fn holding_busy_keys(self) -> Self {
        Self { holds_busy_keys: true, ..self }
    }

    pub async fn has_brokers(&self) -> bool {
        self.producer.check_connection().await.is_ok()
    }

    /// The sequences of earlier rows that a later settlement will tell of.
    pub fn awaited(&self) -> impl Iterator<Item = i64> {
        self.late.iter().map(|(row, ..)| row.sequence)
    }

    /// `blocked` has the first sequence of each lane that was waiting before this round.
    /// Returns false if it ran out of time, and left rows with no entry in `settlement`.
    pub async fn send(
        &mut self,
        rows: Vec<Outgoing>,
        blocked: &HashMap<String, i64>,
        settlement: &mut Settlement,
    ) -> bool {
        let mut round = Round::default();
        let answered = Vec::from_iter(self.late.extract_if(.., |(_, sent, _)| sent.has_arrived()));
        answered.iter().map(|(.., since)| *since).min().inspect(|since| time_batch(*since));
        for (row, sent, _) in answered {
            match self.producer.acknowledged(sent).await {
                Ok(()) => round.settlement.sent.push(row.sequence),
                Err(error) => round.fail(row, error.code.clone(), &error),
            }
        }
        let (mut lanes, mut tail, started) = (lanes::queue(rows), Tail::default(), Instant::now());
        loop {
            round.hold_rows_behind(&mut lanes, blocked);
            if self.holds_busy_keys && tail.is_too_long() {
                round.settlement.busy.extend(lanes.iter().map(|lane| lane[0].lane.clone()));
                lanes.drain(..).flatten().for_each(|row| round.hold(row));
            }
            if lanes.is_empty() || started.elapsed() >= PART_TIME || self.late.len() >= MAX_LATE {
                break;
            }
            let (step_started, sent_before) = (Instant::now(), round.settlement.sent.len());
            let is_free = |row: &Outgoing| {
                !(row.is_retry || is_behind(row, blocked))
                    && row.topic().is_some_and(|topic| self.topics.contains(topic))
            };
            round.settlement.sent.extend(self.express.send(&mut lanes, is_free).await);
            // What followed an express run may have held rows before it.
            round.hold_rows_behind(&mut lanes, blocked);
            // A record that is refused takes its whole batch with it, so each is tried alone.
            for (suspect, _) in self.send_wave(lanes::next_wave(&mut lanes), &mut round).await {
                for (row, error) in self.send_wave(vec![suspect], &mut round).await {
                    if error.is_too_large {
                        round.bury(&row, &Unfit::TooLarge);
                    } else {
                        round.fail(row, error.code.clone(), &error);
                    }
                }
            }
            tail.handle_step(round.settlement.sent.len() - sent_before, step_started);
        }
        if self.late.len() >= MAX_LATE {
            tokio::time::sleep(WAVE_PATIENCE).await;
        }
        *settlement = round.settlement;
        lanes.is_empty()
    }

    /// Returns the rows whose batches were refused for some record in them.
    async fn send_wave(
        &mut self,
        wave: Vec<Outgoing>,
        round: &mut Round,
    ) -> Vec<(Outgoing, PublishError)> {
        let (mut on_their_way, mut suspects) = (Vec::with_capacity(wave.len()), Vec::new());
        let (started, late_before) = (Instant::now(), self.late.len());
        let mut refused = |round: &mut Round, row, error: PublishError| {
            if error.is_for_batch {
                suspects.push((row, error))
            } else {
                round.fail(row, error.code.clone(), &error)
            }
        };
        for row in wave {
            match &row.content {
                Err(cause) => round.bury(&row, cause),
                Ok(content) if !self.has_topic(&content.topic, round).await => {
                    round.fail(row, Code::TOPIC_UNAVAILABLE, &Code::TOPIC_UNAVAILABLE)
                }
                Ok(content) => match row.send(content, &self.producer).await {
                    Ok(sent) => on_their_way.push((row, sent)),
                    Err(error) => refused(round, row, error),
                },
            }
        }

        let (failures_before, has_sent) = (round.settlement.failed.len(), !on_their_way.is_empty());
        let mut patience = std::pin::pin!(tokio::time::sleep(WAVE_PATIENCE));
        for (row, mut sent) in on_their_way {
            if !sent.has_arrived() {
                tokio::select! {
                    () = sent.arrival() => {}
                    () = &mut patience => {
                        // Its next try is due only if this host never learns the answer.
                        let delay = self.producer.cluster.settings.publish_timeout + WAVE_PATIENCE;
                        round.stop_lane(&row, Code::PUBLISH_NOT_ACKNOWLEDGED, Some(delay));
                        self.late.push((row, sent, started));
                        continue;
                    }
                }
            }
            match self.producer.acknowledged(sent).await {
                Ok(()) => round.settlement.sent.push(row.sequence),
                Err(error) => refused(round, row, error),
            }
        }
        if has_sent && self.late.len() == late_before {
            time_batch(started);
        }
        if round.settlement.failed.len() > failures_before {
            // One of them may have been deleted.
            self.doubted_topics.extend(self.topics.drain());
        }
        suspects
    }

    async fn has_topic(&mut self, topic: &str, round: &mut Round) -> bool {
        if !self.topics.contains(topic) && !round.missing_topics.contains(topic) {
            let spec = TopicSpec::events(topic);
            let ensured = match self.doubted_topics.remove(topic) {
                // A partition with no leader may be why, and all keys would wait for it each time.
                true => self.producer.ensure_topic_with(&spec, Duration::ZERO).await,
                false => self.producer.ensure_topic(&spec).await,
            };
            match ensured {
                Ok(()) => drop(self.topics.insert(topic.to_owned())),
                Err(error) => {
                    warn!(error = format!("{error:#}"), "outbox rows wait for their topic");
                    round.missing_topics.insert(topic.to_owned());
                }
            }
        }
        self.topics.contains(topic)
    }
}

impl Round {
    /// Afterwards, each lane starts with a row that may go.
    fn hold_rows_behind(&mut self, lanes: &mut Vec<Lane>, blocked: &HashMap<String, i64>) {
        lanes.retain_mut(|lane| {
            while let Some(row) =
                lane.pop_front_if(|row| self.stopped.contains(&row.lane) || is_behind(row, blocked))
            {
                self.hold(row);
            }
            !lane.is_empty()
        });
    }

    fn hold(&mut self, row: Outgoing) {
        self.settlement.held.entry(row.lane).or_default().push(row.sequence);
    }

    fn fail(&mut self, row: Outgoing, code: Code, cause: &impl std::fmt::Display) {
        if !std::mem::replace(&mut self.has_warned, true) {
            warn!(
                event = id_for_logs(&row.id),
                cause = cause.to_string(),
                "an outbox row failed and will be tried again"
            );
        }
        self.stop_lane(&row, code, Some(RETRY.delay(row.attempts)));
    }

    fn bury(&mut self, row: &Outgoing, cause: &Unfit) {
        error!(
            event = id_for_logs(&row.id),
            code = %cause.code(),
            cause = cause.to_string(),
            "an outbox row is dead; see `berth outbox stats`"
        );
        self.stop_lane(row, cause.code(), None);
    }

    fn stop_lane(&mut self, row: &Outgoing, code: Code, retry_in: Option<Duration>) {
        row.note_failure(&code);
        self.stopped.insert(row.lane.clone());
        self.settlement.failed.push((row.sequence, row.lane.clone(), code, retry_in));
    }
}

/// For rows that were sent together, and have now been answered.
pub fn time_batch(sent_at: Instant) {
    METRICS.publish_duration_seconds.of(["outbox"]).observe(sent_at.elapsed());
}

fn is_behind(row: &Outgoing, blocked: &HashMap<String, i64>) -> bool {
    !row.is_retry && blocked.get(&row.lane).is_some_and(|first| *first < row.sequence)
}
