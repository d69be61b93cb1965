//! A record while a job has it: decoded, and sorted by what is to be done with it.

use std::sync::Arc;

use berth_core::dead_letter;
use berth_core::envelope::Events;
use berth_core::formats::{Decoder, Poison};
use berth_core::record::{Received, TopicPartition};
use berth_core::scheduler::Ticket;

use super::progress::{Pending, Progress};
use crate::plugins::Plan;

pub struct Turn<'a> {
    pub ticket: Ticket,
    pub received: &'a Arc<Received>,
    pub progress: Option<Box<Progress>>,
    pub reading: Reading<'a>,
}

#[allow(clippy::large_enum_variant, reason = "the large one is nearly every record's")]
pub enum Reading<'a> {
    /// Those that a handler wants.
    Events(Events<'a>),
    /// No handler wants its type, or it is another context's replay.
    Unwanted,
    Poison(Poison),
    /// This handler wants it, and is not here.
    Missing(&'a str),
    /// A reload dropped its topic, and the partition has yet to be revoked.
    Leaving,
}

impl<'a> Reading<'a> {
    pub fn of(
        received: &'a Received,
        at: &'a TopicPartition,
        decoder: &'a Decoder,
        plan: &'a Plan,
    ) -> Self {
        if dead_letter::replay_target(&received.record)
            .is_some_and(|group| group != plan.context.group.as_bytes())
        {
            return Self::Unwanted;
        }
        let events = match decoder.decode(received, at) {
            Ok(events) => events,
            Err(cause) => return Self::Poison(cause),
        };
        if let Some(handler) =
            events.iter().find_map(|event| plan.missing_handler(&event.event_type))
        {
            return Self::Missing(handler);
        }
        let wanted = events.filter(|event| plan.handlers().any(|handler| handler.wants(event)));
        wanted.map_or(Self::Unwanted, Self::Events)
    }
}

impl<'a> Turn<'a> {
    pub fn events(&self) -> Option<&Events<'a>> {
        match &self.reading {
            Reading::Events(events) => Some(events),
            _ => None,
        }
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.reading, Reading::Events(Events::Stream(_)))
    }

    pub fn has_skip_order(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.skip.is_some())
    }

    /// Such a record shares no transaction.
    pub fn is_troubled(&self) -> bool {
        self.progress.is_some() || !matches!(self.reading, Reading::Events(_) | Reading::Unwanted)
    }

    pub fn into_pending(self) -> Pending {
        Pending { received: self.received.clone(), progress: self.progress }
    }
}
