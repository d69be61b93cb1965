//! A job of a context that may call HTTP, where calling a handler twice would show outside.
//!
//! No transaction is shared, so no event is called again for a neighbour. Only the marks of calls
//! that wrote nothing else are gathered: no event can make those fail, and they can be sent again.

use std::pin::pin;
use std::time::Duration;

use super::delivery::Verdict;
use super::job::{OUTAGE_PAUSE, Run};
use super::ledger::Ledger;
use super::turn::Turn;
use crate::store::{ContextStore, Mark};

/// Also the longest that a mark waits for its neighbours', and so about what a crash repeats.
const TIME_SLICE: Duration = Duration::from_millis(200);

/// Records whose calls went well, and the marks that they still lack.
#[derive(Default)]
struct Gathered<'a> {
    turns: Vec<(Turn<'a>, Verdict)>,
    marks: Vec<Mark>,
}

impl Run<'_> {
    pub(super) async fn deliver_apart(&mut self) {
        let (store, mut gathered) = (&*self.runner.store, Gathered::default());
        let mut slice = pin!(tokio::time::sleep(TIME_SLICE));
        while let Some(mut turn) = self.waiting.pop_front() {
            {
                let mut calls = pin!(self.courier.call_handlers(&turn, None));
                tokio::select! {
                    biased;
                    _ = &mut calls => {}
                    () = &mut slice => {
                        self.ledger.give_back(self.waiting.drain(..));
                        let settle = async {
                            gathered.settle(store, &mut self.ledger).await;
                            self.ledger.report(false);
                        };
                        let _ = tokio::join!(calls, settle);
                    }
                }
            }
            gathered.marks.append(&mut self.courier.unwritten_marks);
            if let Some(verdict) = self.courier.plain_verdict(&turn) {
                gathered.turns.push((turn, verdict));
            } else {
                gathered.settle(store, &mut self.ledger).await;
                let verdict = Box::pin(self.courier.conclude(&mut turn)).await;
                self.close_turn(turn, verdict);
            }
            if self.runner.assignment.drain.is_cancelled() {
                break;
            }
        }
        gathered.settle(store, &mut self.ledger).await;
    }
}

impl Gathered<'_> {
    /// Waits out an outage, because giving the records back would call their handlers again.
    async fn settle(&mut self, store: &ContextStore, ledger: &mut Ledger<'_>) {
        while let Err(error) = store.write_marks(&self.marks).await {
            store.store.note_health(Some(&error));
            tokio::time::sleep(OUTAGE_PAUSE).await;
        }
        self.marks.clear();
        for (turn, verdict) in self.turns.drain(..) {
            ledger.add(turn, verdict);
        }
    }
}
