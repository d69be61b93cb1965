//! Which brokers and database a command uses: those on the command line, else those of a `berth dev` that is
//! running beside the settings file, else the file's.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tracing::info;

use crate::config::{Brokers, DatabaseUrl, Settings, Source};
use crate::kafka::{Cluster, ClusterKind, Producer, Role, check_properties};
use crate::plugins::Listing;
use crate::store::{ContextStore, Store};

#[derive(Serialize, Deserialize)]
struct DevNotice {
    brokers: String,
    in_process: bool,
    has_own_database: bool,
}

pub const NO_DATABASE: &str = "no database: set `url` under [database], or pass --database";

/// The settings as `berth dev` has them when it is given no database.
pub fn with_dev_database(source: &Source) -> Source {
    let database = Some(DatabaseUrl::Sqlite(dev_database_path(source)));
    Source { database, is_only_database: true, ..source.clone() }
}

pub fn dev_database_path(source: &Source) -> PathBuf {
    notice_path(source).with_file_name("dev.sqlite")
}

pub fn settings_with_database(source: &Source) -> Result<Settings> {
    if let Some(notice) = read_dev_notice(source).filter(|_| source.database.is_none()) {
        // The notice has no URL, which may hold a password. The file's database may be production's.
        ensure!(
            notice.has_own_database,
            "`berth dev` runs here on a database that it was given; pass the same --database"
        );
        info!("using the database of `berth dev`");
        return with_dev_database(source).load();
    }
    let settings = source.load()?;
    ensure!(!settings.databases().is_empty(), NO_DATABASE);
    Ok(settings)
}

pub fn context_store(settings: &Settings, name: &str) -> Result<Arc<ContextStore>> {
    let identity = settings.context(name);
    let url = identity.database.as_ref().context(NO_DATABASE)?;
    Ok(ContextStore::new(name, Store::existing(url, &settings.database)))
}

fn notice_path(source: &Source) -> PathBuf {
    source.folder().join(".berth/dev.json")
}

/// The notice counts while the returned file is open: its lock ends with the process, even a killed one.
pub fn post_dev_notice(source: &Source, cluster: &Cluster) -> Result<File> {
    let path = notice_path(source);
    let open = || {
        std::fs::create_dir_all(path.with_file_name(""))?;
        std::fs::write(path.with_file_name(".gitignore"), "*\n")?;
        File::options().create(true).write(true).truncate(false).open(&path)
    };
    let mut file = open().with_context(|| format!("cannot write {}", path.display()))?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!("another `berth dev` is running here");
    }
    let notice = DevNotice {
        brokers: cluster.brokers.as_str().to_owned(),
        in_process: !matches!(cluster.kind, ClusterKind::Real),
        has_own_database: source.is_only_database,
    };
    file.set_len(0)?;
    file.write_all(&serde_json::to_vec(&notice)?)?;
    Ok(file)
}

fn read_dev_notice(source: &Source) -> Option<DevNotice> {
    let file = File::open(notice_path(source)).ok()?;
    let Err(TryLockError::WouldBlock) = file.try_lock_shared() else { return None };
    serde_json::from_reader(file).ok()
}

pub fn cluster(settings: &Settings, brokers: Option<Brokers>, in_process: bool) -> Result<Cluster> {
    let brokers = brokers.context("no brokers: set `brokers` under [kafka], or pass --brokers")?;
    let kind = if in_process {
        let contexts = Listing::read(settings)?.contexts;
        ClusterKind::InProcess {
            groups: contexts.iter().map(|name| settings.context(name).group.clone()).collect(),
        }
    } else {
        check_properties(&settings.kafka)?;
        ClusterKind::Real
    };
    Ok(Cluster { brokers, settings: settings.kafka.clone(), topics: settings.topics.clone(), kind })
}

/// It lasts as long as the process: closing it would add a tenth of a second to the command.
pub fn producer(
    source: &Source,
    settings: &Settings,
    role: Role,
) -> Result<ManuallyDrop<Producer>> {
    let dev = read_dev_notice(source)
        .and_then(|notice| Some((notice.brokers.parse::<Brokers>().ok()?, notice.in_process)))
        .filter(|(dev, _)| source.brokers.as_ref().is_none_or(|given| given == dev));
    let cluster = match dev {
        Some((brokers, in_process)) => {
            info!(brokers = brokers.as_str(), "using the brokers of `berth dev`");
            cluster(settings, Some(brokers), in_process)?
        }
        None => cluster(settings, settings.kafka.brokers.clone(), false)?,
    };
    Producer::open(Arc::new(cluster), role).map(ManuallyDrop::new)
}
