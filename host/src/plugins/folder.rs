//! One context's folder, turned into plans.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_core::names;
use tokio::task::block_in_place;

use super::file::{Plugin, PluginFile};
use super::{Plan, Problem, is_component, visible_entries};
use crate::config::{Identity, Settings};
use crate::wasm::Runtime;

pub struct Folder {
    path: PathBuf,
    context: Arc<Identity>,
    files: BTreeMap<PathBuf, PluginFile>,
    /// Every handler that has run, by name, with the file that it last came from.
    known: BTreeMap<String, (PathBuf, Arc<Plugin>)>,
    unreadable: Option<String>,
    group_error: Option<String>,
}

impl Folder {
    pub fn new(name: &str, settings: &Settings) -> Self {
        Self {
            path: settings.plugins.join(name),
            context: settings.context(name),
            files: BTreeMap::new(),
            known: BTreeMap::new(),
            unreadable: None,
            group_error: None,
        }
    }

    /// Loads what is new. Returns whether a file or a setting changed.
    pub async fn scan(&mut self, runtime: &Runtime, settings: &Settings) -> bool {
        let mut changed = self.adopt(settings);
        let listed = block_in_place(|| visible_entries(&self.path));
        changed |= replace(
            &mut self.unreadable,
            listed.as_ref().err().map(|error| format!("it cannot be read: {error}")),
        );
        let Ok(mut paths) = listed else { return changed };
        paths.retain(|path| is_component(path));

        changed |= self.files.extract_if(.., |path, _| !paths.contains(path)).count() > 0;
        for path in paths {
            let file = self.files.entry(path.clone()).or_default();
            changed |= file.refresh(&path, runtime, &self.context, &settings.routes).await;
        }
        changed
    }

    pub fn plan(&mut self) -> Plan {
        let mut plan = Plan {
            context: self.context.clone(),
            running: vec![],
            missing: vec![],
            problems: vec![],
        };
        let mut report = |place: &Path, cause: String, blocks| {
            plan.problems.push(Problem { place: place.display().to_string(), cause, blocks });
        };
        let mut claims: BTreeMap<&str, Vec<(&PathBuf, &Arc<Plugin>)>> = BTreeMap::new();
        for (path, file) in &self.files {
            if let Some(error) = &file.error {
                report(path, error.clone(), file.last_good.is_none());
            }
            if let Some(plugin) = &file.last_good {
                claims.entry(&plugin.handler.name).or_default().push((path, plugin));
            }
        }

        for (name, claimants) in &claims {
            let incumbent = self
                .known
                .get(*name)
                .and_then(|(known, _)| claimants.iter().find(|(path, _)| *path == known));
            let all_alike = claimants
                .iter()
                .all(|(_, plugin)| plugin.handler.digest == claimants[0].1.handler.digest);
            let chosen = incumbent.or(claimants.first().filter(|_| all_alike));
            let (first, _) = chosen.unwrap_or(&claimants[0]);
            for (path, _) in claimants.iter().filter(|(path, _)| path != first) {
                let cause = format!(
                    "it has the handler name {name:?}, as {} does; delete one of them",
                    first.display()
                );
                report(path, cause, chosen.is_none());
            }
            if let Some(&(path, plugin)) = chosen {
                self.known.insert((*name).to_owned(), (path.clone(), plugin.clone()));
                plan.running.push(plugin.clone());
            }
        }

        for (name, (path, plugin)) in
            self.known.iter().filter(|(name, _)| !claims.contains_key(name.as_str()))
        {
            let cause = format!(
                "the handler {name:?} is gone, so its events are held until it is back or berth restarts"
            );
            report(path, cause, false);
            plan.missing.push(plugin.clone());
        }
        if let Some(cause) = &self.unreadable {
            report(&self.path, cause.clone(), self.files.is_empty());
        }
        if let Some(cause) = self.naming_error().filter(|_| !self.files.is_empty()) {
            report(&self.path, cause, true);
        }
        plan
    }

    fn adopt(&mut self, settings: &Settings) -> bool {
        let context = settings.context(&self.context.name);
        let group_error = settings.check_group(&context).err().map(|error| error.to_string());
        let changed = replace(&mut self.context, context);
        if changed {
            // A higher limit may be all that it lacked.
            self.files
                .values_mut()
                .filter(|file| file.error.is_some())
                .for_each(PluginFile::forget_content);
        }
        replace(&mut self.group_error, group_error) || changed
    }

    fn naming_error(&self) -> Option<String> {
        let mut topics = self.known.values().flat_map(|(_, plugin)| &plugin.topics);
        let dead_topic_error = |topic: &String| {
            names::check_topic(&names::dead_topic(&self.context.group, topic)).err()
        };
        self.group_error
            .clone()
            .or_else(|| Some(format!("its dead topic {}", topics.find_map(dead_topic_error)?)))
    }
}

/// Leaves an equal value in place, and returns whether it differed.
fn replace<T: PartialEq>(slot: &mut T, value: T) -> bool {
    let differs = *slot != value;
    if differs {
        *slot = value;
    }
    differs
}
