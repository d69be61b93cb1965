//! One context's folder, turned into plans.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_core::names;
use tokio::task::block_in_place;

use super::file::{Plugin, PluginFile, Reading};
use super::{Plan, Problem, is_component, migration_files, visible_entries};
use crate::config::{Identity, Settings};
use crate::store::{Dialect, Migration};
use crate::wasm::Runtime;

pub struct Folder {
    pub path: PathBuf,
    context: Arc<Identity>,
    files: BTreeMap<PathBuf, PluginFile>,
    /// The file that each handler last came from.
    incumbents: BTreeMap<String, PathBuf>,
    migrations: Result<Arc<[Migration]>, Problem>,
    unreadable: Option<String>,
    group_error: Option<String>,
}

impl Folder {
    pub fn new(name: &str, settings: &Settings) -> Self {
        Self {
            path: settings.plugins.join(name),
            context: settings.context(name),
            files: BTreeMap::new(),
            incumbents: BTreeMap::new(),
            migrations: Ok(Arc::default()),
            unreadable: None,
            group_error: None,
        }
    }

    /// Loads what is new. Returns whether a file or a setting changed.
    pub async fn scan(&mut self, runtime: &Runtime, settings: &Settings) -> bool {
        let mut changed = self.adopt(settings);
        // All in one, because leaving the async thread costs more than these looks at files.
        let read = block_in_place(|| self.read());
        let unreadable = read.as_ref().err().map(|error| format!("it cannot be read: {error}"));
        changed |= replace(&mut self.unreadable, unreadable);
        let Ok((has_changed, readings)) = read else { return changed };
        for (file, reading) in self.files.values_mut().zip(readings) {
            changed |= file.refresh(reading, runtime, &self.context).await;
        }
        changed || has_changed
    }

    /// Whether a file has gone or a migration has changed, and a reading for each of `files`.
    fn read(&mut self) -> std::io::Result<(bool, Vec<Reading>)> {
        let mut paths = visible_entries(&self.path)?;
        paths.retain(|path| is_component(path));
        let has_lost = self.files.extract_if(.., |path, _| !paths.contains(path)).count() > 0;
        for path in paths {
            self.files.entry(path).or_default();
        }
        let readings = self.files.iter_mut().map(|(path, file)| file.read(path)).collect();
        let migrations = self.read_migrations();
        Ok((replace(&mut self.migrations, migrations) || has_lost, readings))
    }

    /// As far as the folder tells: see [`super::Registry`] for the rest.
    pub fn plan(&mut self) -> Plan {
        let mut plan = Plan {
            context: self.context.clone(),
            running: Vec::new(),
            migrations: self.migrations.clone().unwrap_or_default(),
            missing: Default::default(),
            store: None,
            problems: Vec::from_iter(self.migrations.clone().err()),
        };
        let mut claims: BTreeMap<&str, Vec<(&PathBuf, &Arc<Plugin>)>> = BTreeMap::new();
        for (path, file) in &self.files {
            if let Some(error) = &file.error {
                let handler = file.last_good.as_ref().map(|plugin| plugin.handler.name.clone());
                let problem = Problem::new(path, error, handler.is_none());
                plan.problems.push(Problem { handler, ..problem });
            }
            if let Some(plugin) = &file.last_good {
                claims.entry(&plugin.handler.name).or_default().push((path, plugin));
            }
        }

        let mut report = |place: &Path, cause: String, blocks| {
            plan.problems.push(Problem::new(place, cause, blocks))
        };
        for (name, claimants) in &claims {
            let incumbent = self
                .incumbents
                .get(*name)
                .and_then(|known| claimants.iter().find(|(path, _)| *path == known));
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
                self.incumbents.insert((*name).to_owned(), path.clone());
                plan.running.push(plugin.clone());
            }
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

    pub fn read_migrations(&self) -> Result<Arc<[Migration]>, Problem> {
        let folder = self.path.join(super::MIGRATIONS);
        let migrations = migration_files::read(
            &folder,
            self.context.database.as_ref().map_or(Dialect::Postgres, Dialect::of),
        )?;
        if !migrations.is_empty() && !self.context.settings.sql {
            return Err(Problem::new(
                &folder,
                format!("migrations need `sql = true` under [contexts.{}]", self.context.name),
                true,
            ));
        }
        Ok(migrations.into())
    }

    fn naming_error(&self) -> Option<String> {
        let mut topics =
            self.files.values().flat_map(|file| &file.last_good).flat_map(|plugin| &plugin.topics);
        let Identity { routes, group, .. } = &*self.context;
        let dead_topic_error = |topic: &String| {
            let longest =
                routes.replay_topic(group, topic).unwrap_or(names::dead_topic(group, topic));
            names::check_topic(&longest).err()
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
