//! A record run through a context's handlers again, keeping nothing and calling nothing outside.

use std::sync::Arc;

use anyhow::{Context, Result};
use berth_core::envelope::{Envelope, Events};
use berth_core::record::{Received, TopicPartition};
use serde::Serialize;

use super::rehearsal::{Happened, rehearse};
use crate::plugins::Plan;
use crate::store::{ContextStore, Transaction};
use crate::wasm::{Call, StandIn};

/// One handler's call for one event.
#[derive(Serialize)]
pub struct Rerun {
    pub handler: String,
    pub digest: String,
    pub event: String,
    /// The handler has its mark, so a replay would not call it.
    pub is_applied: bool,
    /// Of its failure.
    pub code: Option<String>,
    /// The failure's message and backtrace.
    pub error: String,
    pub printed: String,
    /// The types of what it would publish.
    pub emits: Vec<String>,
    /// None got an answer. A path or a query may hold a credential, so each has its host alone.
    pub requests: Vec<String>,
}

/// Its SQL runs on the context's database, in a transaction that is rolled back.
pub async fn rerun(
    plan: &Plan,
    store: &Arc<ContextStore>,
    at: &Arc<TopicPartition>,
    received: &Arc<Received>,
    events: &Events<'_>,
) -> Result<Vec<Rerun>> {
    let settings = &plan.context.settings;
    let ids = Vec::from_iter(events.iter().map(Envelope::identity).filter(|_| settings.inbox));
    let marks = store.read_marks(&ids).await?;
    let (mut reruns, mut transaction) = (Vec::new(), Transaction::new(store, settings.timeout));
    let calls =
        events.iter().flat_map(|event| plan.handlers().map(move |handler| (event, handler)));
    for (envelope, handler) in calls.filter(|(event, handler)| handler.wants(event)) {
        let is_applied = marks.contains(&handler.name, envelope.identity());
        let mut happened = Happened::default();
        if !is_applied {
            let mut caller = handler.caller(&plan.context, at);
            let call =
                Call { envelope, received, attempt: 1, on_fresh_instance: true, traceparent: None };
            transaction.begin_call(0, None);
            let rehearsal = rehearse(&mut caller, call, transaction, StandIn::new(Vec::new()));
            (happened, transaction) = rehearsal.await.context(handler.name.clone())?;
        }
        let Happened { failure, emits, requests, error, printed, .. } = happened;
        reruns.push(Rerun {
            handler: handler.name.clone(),
            digest: handler.digest.clone(),
            event: envelope.id_for_logs().to_owned(),
            is_applied,
            code: failure.as_ref().map(|failure| failure.code.to_string()),
            error,
            printed,
            emits: emits.into_iter().map(|row| row.event_type).collect(),
            requests: requests.iter().map(addressee).collect(),
        });
        match (failure, events) {
            (None, _) => {}
            (Some(_), Events::One(_)) => transaction.roll_back().await,
            (Some(_), Events::Stream(_)) => break,
        }
    }
    transaction.roll_back().await;
    Ok(reruns)
}

fn addressee<Body>(request: &http::Request<Body>) -> String {
    format!("{} to {}", request.method(), request.uri().host().unwrap_or_default())
}
