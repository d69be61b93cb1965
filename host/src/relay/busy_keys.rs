//! Keeps a key that moves one row in a round trip from filling every read of the outbox.
//!
//! Once only a few keys have kept a part going for a while, their other rows are held, as if behind a
//! failure. They come back in rations, which grow until the key has to be held again.

use std::time::{Duration, Instant};

use foldhash::HashMap;

/// A step that moves fewer rows than this is part of the tail.
const THIN_STEP: usize = 32;
/// A tail is too long once it has the steps and the time of one of these. The second is for slow
/// round trips, where a part would end before the first is reached.
const TAIL_LIMITS: [(usize, Duration); 2] =
    [(8, Duration::from_millis(50)), (2, Duration::from_millis(500))];
const FIRST_RATION: usize = 32;
/// Per statement, over all lanes, so that a long one stalls nothing.
const MAX_FREED_ROWS: usize = 20_000;

/// The steps of a part that moved few rows.
#[derive(Default)]
pub struct Tail {
    steps: usize,
    time: Duration,
}

impl Tail {
    pub fn handle_step(&mut self, rows: usize, started: Instant) {
        if rows < THIN_STEP {
            self.steps += 1;
            self.time += started.elapsed();
        }
    }

    pub fn is_too_long(&self) -> bool {
        TAIL_LIMITS.iter().any(|(steps, time)| self.steps >= *steps && self.time >= *time)
    }
}

/// How many rows each busy lane gets back next.
#[derive(Default)]
pub struct Rations(HashMap<String, usize>);

impl Rations {
    /// Returns whether the lane is new here.
    pub fn start_over(&mut self, lane: String) -> bool {
        self.0.insert(lane, FIRST_RATION).is_none()
    }

    /// `lanes` are all that can be freed now. Others are forgotten.
    pub fn deal(&mut self, lanes: Vec<String>) -> Vec<(String, usize)> {
        let (earlier, share) = (std::mem::take(&mut self.0), MAX_FREED_ROWS / lanes.len().max(1));
        let deal = |lane: String| match earlier.get(&lane) {
            Some(&ration) if ration < share => {
                self.0.insert(lane.clone(), 2 * ration);
                (lane, ration)
            }
            _ => (lane, share),
        };
        lanes.into_iter().map(deal).collect()
    }
}
