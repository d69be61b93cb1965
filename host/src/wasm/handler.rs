//! A loaded component, and what it says of itself.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use berth_core::envelope::Envelope;
use berth_core::failure::{Code, is_identifier};
use berth_core::pattern::TypePattern;
use parking_lot::Mutex;

use super::clock::Clock;
use super::guest::Guest;
use super::instance::{Instance, Mistyped, crash, within};
use super::output::OutputLog;
use super::{bindings, contract};
use crate::config::Identity;

const MAX_SUBSCRIPTIONS: usize = 1_000;

pub struct Handler {
    pub name: String,
    pub subscriptions: Vec<TypePattern>,
    /// `sha256:` and the hash of the file.
    pub digest: String,
    pub(super) component: bindings::HandlerPre<Guest>,
    /// At most one for each job that ran at once. The most recently used is last.
    pub(super) idle: Mutex<Vec<(Instant, Box<Instance>)>>,
    pub(super) output: OutputLog,
    pub(super) clock: Arc<Clock>,
}

/// A failure to load that may lie with a busy host, and so is worth another try.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct MayPass(String);

impl Handler {
    pub(super) async fn introduce(
        component: bindings::HandlerPre<Guest>,
        clock: Arc<Clock>,
        digest: String,
        context: &Arc<Identity>,
    ) -> Result<Self> {
        let (timeout, _ticking) = (context.settings.timeout, clock.wind());
        let failed = |step: &str, error: wasmtime::Error| {
            let code = crash(&error).code;
            let text = format!("{step} failed with {code}: {}", error.root_cause());
            match code {
                _ if error.is::<Mistyped>() => contract::mismatch(error),
                code if [Code::TIMEOUT, Code::NO_INSTANCE].contains(&code) => MayPass(text).into(),
                _ => anyhow!(text),
            }
        };
        let mut instance = Instance::new(&component, context, "")
            .await
            .map_err(|error| failed("its start", error))?;
        let Instance { store, exports, .. } = &mut *instance;
        let name = within(timeout, exports.call_name(&mut *store))
            .await
            .map_err(|error| failed("`name()`", error))?;
        let subscriptions = within(timeout, exports.call_subscriptions(store))
            .await
            .map_err(|error| failed("`subscriptions()`", error))?;

        ensure!(is_identifier(&name), "`name()` must return 1 to 64 letters, digits or `_.:-`");
        ensure!(
            (1..=MAX_SUBSCRIPTIONS).contains(&subscriptions.len()),
            "`subscriptions()` must return 1 to {MAX_SUBSCRIPTIONS} event types"
        );
        let subscriptions =
            subscriptions.iter().map(|types| types.parse()).collect::<Result<_, _>>()?;
        Ok(Self {
            name,
            subscriptions,
            digest,
            component,
            idle: Mutex::default(),
            output: OutputLog::new(),
            clock: clock.clone(),
        })
    }

    pub fn wants(&self, event: &Envelope<'_>) -> bool {
        self.subscriptions.iter().any(|types| types.matches(&event.event_type))
            && event.addressee.as_deref().is_none_or(|name| name == self.name)
    }
}
