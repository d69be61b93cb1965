//! A record while a job has it: decoded, and sorted by what is to be done with it.

use std::sync::Arc;

use berth_core::dead_letter;
use berth_core::envelope::{Envelope, Poison};
use berth_core::record::Received;
use berth_core::scheduler::Ticket;

use super::progress::{Pending, Progress};
use crate::plugins::Plan;

pub struct Turn<'a> {
    pub ticket: Ticket,
    pub received: &'a Arc<Received>,
    pub progress: Option<Box<Progress>>,
    pub reading: Reading<'a>,
}

pub enum Reading<'a> {
    Event(Envelope<'a>),
    /// No handler wants its type, or it is another context's replay.
    Unwanted,
    Poison(Poison),
    /// This handler wants it, and is not here.
    Missing(&'a str),
    /// A reload dropped its topic, and the partition has yet to be revoked.
    Leaving,
}

impl<'a> Reading<'a> {
    pub fn of(Received { record, .. }: &'a Received, plan: &'a Plan) -> Self {
        if dead_letter::replay_target(record)
            .is_some_and(|group| group != plan.context.group.as_bytes())
        {
            return Self::Unwanted;
        }
        match Envelope::decode(record) {
            Err(cause) => Self::Poison(cause),
            Ok(envelope) => match plan.missing_handler(&envelope.event_type) {
                Some(handler) => Self::Missing(handler),
                None if plan.handlers().any(|handler| handler.wants(&envelope.event_type)) => {
                    Self::Event(envelope)
                }
                None => Self::Unwanted,
            },
        }
    }
}

impl<'a> Turn<'a> {
    pub fn envelope(&self) -> Option<&Envelope<'a>> {
        match &self.reading {
            Reading::Event(envelope) => Some(envelope),
            _ => None,
        }
    }

    /// Such a record shares no transaction.
    pub fn is_troubled(&self) -> bool {
        self.progress.is_some() || !matches!(self.reading, Reading::Event(_) | Reading::Unwanted)
    }

    pub fn into_pending(self) -> Pending {
        Pending { received: self.received.clone(), progress: self.progress }
    }
}
