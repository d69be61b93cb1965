//! A context's side of its database: migrations applied, and subscriptions recorded, so that a
//! replica which lacks a handler holds its types.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_core::pattern::TypePattern;

use super::{Plan, Problem};
use crate::store::{Announcement, ContextStore, Migration, SqlError, Subscriptions};

const MIGRATION_RETRY: Duration = Duration::from_secs(10);

pub struct Registry {
    pub store: Arc<ContextStore>,
    folder: PathBuf,
    /// What the database last said, with what this host has loaded since.
    recorded: Option<Subscriptions>,
    /// The digests that this host last recorded. It records only changes, so that replicas do not undo each other.
    announced: BTreeMap<String, String>,
    applied: Option<Arc<[Migration]>>,
    failed: Option<(Arc<[Migration]>, Instant, Problem)>,
}

impl Registry {
    pub fn new(store: Arc<ContextStore>, folder: PathBuf) -> Self {
        Self {
            store,
            folder,
            recorded: None,
            announced: BTreeMap::new(),
            applied: None,
            failed: None,
        }
    }

    /// The folder's plan with what the database adds. Through an outage, what it said last stands.
    pub async fn complete(&mut self, mut plan: Plan) -> Plan {
        if let Err(error) = self.exchange(&plan).await {
            self.store.store.note_health(Some(&error));
        }
        plan.problems.extend(
            self.failed
                .as_ref()
                .filter(|(files, ..)| *files == plan.migrations)
                .map(|(.., problem)| problem.clone()),
        );
        let Some(recorded) = &mut self.recorded else { return plan };
        for handler in plan
            .handlers()
            .filter(|handler| self.announced.get(&handler.name) != Some(&handler.digest))
        {
            recorded.insert(handler.name.clone(), handler.subscriptions.clone());
        }

        for (name, types) in recorded.iter().filter(|_| !plan.is_blocked()).collect::<Vec<_>>() {
            let here = plan
                .handlers()
                .find(|handler| handler.name == *name)
                .map(|handler| &handler.subscriptions);
            let is_served =
                |types: &&TypePattern| here.into_iter().flatten().any(|own| own.covers(types));
            let lacking = Vec::from_iter(types.iter().filter(|types| !is_served(types)).cloned());
            if !lacking.is_empty() {
                let state = if here.is_some() {
                    "has more types on another replica"
                } else {
                    "is not here"
                };
                let cause = format!(
                    "the handler `{name}` {state}, so its events are held until it arrives or `berth retire {}/{name}` is run",
                    plan.context.name
                );
                plan.problems.push(Problem::new(&self.folder, cause, false));
                plan.missing.insert(name.clone(), lacking);
            }
        }
        plan.store = (self.applied.as_ref() == Some(&plan.migrations)).then(|| self.store.clone());
        plan
    }

    async fn exchange(&mut self, plan: &Plan) -> Result<(), SqlError> {
        if plan.is_blocked() || !self.migrate(plan).await? {
            return Ok(());
        }
        if plan.context.settings.sql {
            self.store.refresh_catalogue().await?;
        }
        let changed = plan
            .handlers()
            .filter(|handler| self.announced.get(&handler.name) != Some(&handler.digest));
        let changed = Vec::from_iter(changed.map(|handler| Announcement {
            handler: &handler.name,
            digest: &handler.digest,
            types: &handler.subscriptions,
            is_reload: self.announced.contains_key(&handler.name),
        }));
        let recorded = self.store.exchange_subscriptions(&changed).await?;
        // One that was retired while it runs here is recorded again next time.
        let kept = plan.handlers().filter(|handler| recorded.contains_key(&handler.name));
        self.announced =
            kept.map(|handler| (handler.name.clone(), handler.digest.clone())).collect();
        self.recorded = Some(recorded);
        Ok(())
    }

    /// Returns whether the plan's migrations are all applied.
    async fn migrate(&mut self, plan: &Plan) -> Result<bool, SqlError> {
        if self.applied.as_ref() == Some(&plan.migrations) {
            return Ok(true);
        }
        if self.failed.as_ref().is_some_and(|(files, time, _)| {
            *files == plan.migrations && time.elapsed() < MIGRATION_RETRY
        }) {
            return Ok(false);
        }
        let (file, cause) = match self.store.migrate(&plan.migrations).await {
            Ok(()) => {
                // Also if another replica, or the operator, has just made the tables.
                self.store.forget_catalogue().await;
                (self.applied, self.failed) = (Some(plan.migrations.clone()), None);
                return Ok(true);
            }
            Err(error) => error.blame(plan.context.settings.reveal_errors)?,
        };
        let problem = Problem::new(&self.folder.join(super::MIGRATIONS).join(file), cause, true);
        self.failed = Some((plan.migrations.clone(), Instant::now(), problem));
        Ok(false)
    }
}
