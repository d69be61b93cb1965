//! Where a look for pending rows may start.
//!
//! While an old snapshot is open, sent rows stay in the index, and a look from its start steps over
//! all of them. A cursor would be wrong, because a lower sequence can commit later. The floor passes
//! a sequence only once every transaction that could still commit it has ended.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// A look from the very start finds rows that someone restored or renumbered.
const FULL_SCAN_INTERVAL: Duration = Duration::from_secs(1);
/// Such looks take at most one part in this many of the time.
const FULL_SCAN_SHARE: u32 = 50;
/// Listing the writers costs more than stepping over fewer rows than this.
const MIN_RISE: i64 = 5_000;

#[derive(Default)]
pub struct Floor {
    pub level: i64,
    /// No sequence up to this one can commit any more, so among those a cursor is right.
    horizon: i64,
    highest_seen: i64,
    /// A sequence that had been drawn, and the transactions that were writing afterwards.
    candidate: Option<(i64, Vec<String>)>,
    next_full_scan: Option<Instant>,
}

pub struct Scan {
    pub from: i64,
    pub wants_writers: bool,
    started: Instant,
}

impl Floor {
    pub fn plan_scan(&self, now: Instant) -> Scan {
        let is_full = self.next_full_scan.is_none_or(|due| due <= now);
        Scan {
            from: if is_full { i64::MIN } else { self.level },
            wants_writers: self.highest_seen - self.level >= MIN_RISE,
            started: now,
        }
    }

    pub fn is_below_horizon(&self, sequence: i64) -> bool {
        sequence < self.horizon
    }

    /// `found` spans the pending rows that the scan saw. `writers` were listed just before it.
    pub fn handle_scan(
        &mut self,
        scan: &Scan,
        found: Option<RangeInclusive<i64>>,
        writers: Option<&[String]>,
        now: Instant,
    ) {
        if scan.from == i64::MIN {
            self.next_full_scan =
                Some(now + FULL_SCAN_INTERVAL.max((now - scan.started) * FULL_SCAN_SHARE));
        }
        let lowest = found.as_ref().map_or(i64::MAX, |found| *found.start());
        if lowest < self.level {
            (self.level, self.highest_seen, self.candidate) = (lowest, lowest, None);
            self.horizon = i64::MIN;
        } else if let Some(writers) = writers {
            if let Some((drawn, _)) = self
                .candidate
                .take_if(|(_, earlier)| earlier.iter().all(|writer| !writers.contains(writer)))
            {
                (self.level, self.horizon) = (lowest.min(drawn + 1), drawn);
            }
            self.candidate.get_or_insert_with(|| (self.highest_seen, writers.to_vec()));
        }
        self.highest_seen = self.highest_seen.max(found.map_or(0, |found| *found.end()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_waits_for_every_writer_that_could_commit_below_it() {
        let (mut floor, now) = (Floor::default(), Instant::now());
        let mut scan = |found, writers: &[&str]| {
            let writers = Vec::from_iter(writers.iter().map(|writer| writer.to_string()));
            floor.handle_scan(&floor.plan_scan(now), found, Some(&writers), now);
            floor.plan_scan(now).from
        };
        assert_eq!(scan(Some(2..=9_000), &[]), 0);
        assert!(scan(None, &["slow"]) <= 1);
        assert!(scan(None, &["slow", "other"]) <= 1);
        assert_eq!(scan(Some(1..=1), &["other"]), 1);
        assert_eq!(scan(None, &[]), 9_001);
    }

    #[test]
    fn a_cursor_is_allowed_only_where_no_writer_can_commit() {
        let (mut floor, now) = (Floor::default(), Instant::now());
        let mut scan = |found, writers: &[String]| {
            floor.handle_scan(&floor.plan_scan(now), Some(found), Some(writers), now);
            [500, 950].map(|sequence| floor.is_below_horizon(sequence))
        };
        let slow = ["slow".to_owned()];
        assert_eq!(scan(2..=900, &[]), [false, false]);
        assert_eq!(scan(100..=2_000, &slow), [false, false]);
        assert_eq!(scan(200..=2_000, &slow), [false, false]);
        assert_eq!(scan(1..=2_000, &[]), [true, false]);
    }
}
