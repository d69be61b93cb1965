//! Back-pressure for one partition.
//!
//! Pausing makes the client drop what it has prefetched, so a full partition that is moving
//! quickly gets a moment to make room, while the consumer takes no records. Only a slow or
//! blocked one is paused, and then the others flow.

use std::time::{Duration, Instant};

use super::window::Window;

/// How long a full window has to free an eighth of itself.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Pause,
    Resume,
}

#[derive(Clone, Copy)]
pub(super) enum FlowControl {
    /// `slow`: its last pause showed that patience would be wasted.
    Open {
        slow: bool,
    },
    Full {
        since: Instant,
    },
    Paused {
        since: Instant,
    },
}

impl Default for FlowControl {
    fn default() -> Self {
        Self::Open { slow: false }
    }
}

impl FlowControl {
    pub fn poll<T>(&mut self, window: &Window<T>, blocked: bool, now: Instant) -> Option<Flow> {
        let pause = (Self::Paused { since: now }, Some(Flow::Pause));
        let (next, change) = match *self {
            Self::Open { .. } if !window.fills(8) => return None,
            Self::Open { slow } if slow || blocked => pause,
            Self::Open { .. } => (Self::Full { since: now }, None),
            Self::Full { .. } if !window.fills(7) => (Self::default(), None),
            Self::Full { since } if blocked || now >= since + PATIENCE => pause,
            // The half that is left covers the time of the next fetch.
            Self::Paused { since } if !window.fills(4) => {
                (Self::Open { slow: now > since + 4 * PATIENCE }, Some(Flow::Resume))
            }
            Self::Full { .. } | Self::Paused { .. } => return None,
        };
        *self = next;
        change
    }

    pub fn is_paused(&self) -> bool {
        matches!(self, Self::Paused { .. })
    }

    pub fn patience_ends(&self) -> Option<Instant> {
        match self {
            Self::Full { since } => Some(*since + PATIENCE),
            _ => None,
        }
    }
}
