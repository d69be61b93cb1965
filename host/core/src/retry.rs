//! What follows a failure: another attempt, and when, or none.

use std::time::{Duration, Instant};

use crate::failure::{Failure, FailureKind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryPolicy {
    pub max_attempts: u32,
    pub delay: Duration,
    pub factor: f64,
    pub max_delay: Duration,
    pub max_wait: Duration,
}

/// Delays that double from `initial` to `max`, for faults that are no event's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

impl Backoff {
    pub fn delay(&self, earlier_failures: u32) -> Duration {
        grown(self.initial, 2.0, earlier_failures, self.max)
    }
}

fn grown(initial: Duration, factor: f64, times: u32, max: Duration) -> Duration {
    let seconds = initial.as_secs_f64() * factor.powf(times.into()).min(f64::MAX);
    Duration::try_from_secs_f64(seconds).unwrap_or(max).min(max)
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    RetryIn(Duration),
    Rejected,
    Exhausted,
}

/// One handler's tries at one record.
#[derive(Clone, Copy, Default)]
pub struct Attempts {
    spent: u32,
    waits: u32,
    first_wait: Option<Instant>,
    faults: u32,
    /// Faults that this event met while the database served others.
    strikes: u32,
    first_fault: Option<Instant>,
}

impl Attempts {
    /// The number of the attempt to make now: 1 at first.
    pub fn current(&self) -> u32 {
        self.spent + 1
    }

    pub fn is_last(&self, policy: &RetryPolicy) -> bool {
        self.current() >= policy.max_attempts
    }

    /// For an outage or a conflict, which is not the event's fault. Returns the delay, or none
    /// once it has failed that way so often, while the database served others, that it must be.
    pub fn handle_fault(&mut self, others_were_served: bool, now: Instant) -> Option<Duration> {
        const FREE_STRIKES: u32 = 5;
        const BACKOFF: Backoff =
            Backoff { initial: Duration::from_millis(50), max: Duration::from_secs(5) };
        self.first_fault.get_or_insert(now);
        self.faults = self.faults.saturating_add(1);
        self.strikes = self.strikes.saturating_add(others_were_served.into());
        (!others_were_served || self.strikes <= FREE_STRIKES)
            .then(|| BACKOFF.delay(self.faults - 1))
    }

    pub fn faulting_for(&self, now: Instant) -> Duration {
        self.first_fault.map_or(Duration::ZERO, |first| now - first)
    }

    pub fn handle_failure(
        &mut self,
        failure: &Failure,
        policy: &RetryPolicy,
        now: Instant,
    ) -> Verdict {
        // A dependency that is down is not called in a tight loop, whatever the settings.
        const MIN_WAIT: Duration = Duration::from_millis(10);
        let asked = failure.retry_after.map(|delay| delay.min(policy.max_delay));
        match failure.kind {
            FailureKind::Reject => return Verdict::Rejected,
            FailureKind::Retry => {}
            FailureKind::Wait => {
                let waited = now - *self.first_wait.get_or_insert(now);
                if waited < policy.max_wait {
                    let backoff =
                        Backoff { initial: policy.delay.max(MIN_WAIT), max: policy.max_delay };
                    let delay = asked.unwrap_or(backoff.delay(self.waits));
                    self.waits = self.waits.saturating_add(1);
                    return Verdict::RetryIn(delay.max(MIN_WAIT));
                }
            }
        }
        if self.is_last(policy) {
            return Verdict::Exhausted;
        }
        let delay = grown(policy.delay, policy.factor, self.spent, policy.max_delay);
        self.spent += 1;
        Verdict::RetryIn(asked.unwrap_or(delay))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Code;

    const SECOND: Duration = Duration::from_secs(1);
    const POLICY: RetryPolicy = RetryPolicy {
        max_attempts: 4,
        delay: SECOND,
        factor: 3.0,
        max_delay: Duration::from_secs(5),
        max_wait: Duration::from_secs(10),
    };

    /// Each attempt's number and the delay in seconds after it, up to the final verdict.
    fn history(kind: FailureKind, retry_after: Option<Duration>) -> (Vec<(u32, u64)>, Verdict) {
        let failure = Failure { retry_after, ..Failure::new(kind, Code::TRAP, String::new()) };
        let (mut attempts, mut now, mut tries) = (Attempts::default(), Instant::now(), vec![]);
        loop {
            let attempt = attempts.current();
            match attempts.handle_failure(&failure, &POLICY, now) {
                Verdict::RetryIn(delay) => {
                    tries.push((attempt, delay.as_secs()));
                    now += delay;
                }
                last => return (tries, last),
            }
        }
    }

    #[test]
    fn delays_grow_to_their_cap_until_attempts_run_out() {
        assert_eq!(
            history(FailureKind::Retry, None),
            (vec![(1, 1), (2, 3), (3, 5)], Verdict::Exhausted)
        );
    }

    #[test]
    fn retry_after_replaces_the_delay_up_to_the_cap() {
        assert_eq!(history(FailureKind::Retry, Some(2 * SECOND)).0, [(1, 2), (2, 2), (3, 2)]);
        assert_eq!(history(FailureKind::Retry, Some(99 * SECOND)).0, [(1, 5), (2, 5), (3, 5)]);
    }

    #[test]
    fn waiting_is_free_until_max_wait() {
        let tries = vec![(1, 1), (1, 2), (1, 4), (1, 5), (1, 1), (2, 3), (3, 5)];
        assert_eq!(history(FailureKind::Wait, None), (tries, Verdict::Exhausted));
    }

    #[test]
    fn faults_are_free_unless_others_are_served_meanwhile() {
        let (mut attempts, now) = (Attempts::default(), Instant::now());
        assert!((0..1000).all(|_| attempts.handle_fault(false, now).is_some()));
        assert_eq!((0..).position(|_| attempts.handle_fault(true, now).is_none()), Some(5));
        assert_eq!(attempts.current(), 1);
    }

    #[test]
    fn a_rejection_is_final() {
        assert_eq!(history(FailureKind::Reject, None), (vec![], Verdict::Rejected));
    }

    #[test]
    fn growth_never_overflows() {
        assert_eq!(grown(SECOND, 2.0, u32::MAX, 5 * SECOND), 5 * SECOND);
        assert_eq!(grown(Duration::ZERO, 2.0, u32::MAX, SECOND), Duration::ZERO);
    }
}
