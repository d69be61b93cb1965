//! `berth dev`

use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::net::TcpListener;
use tracing::{info, warn};

use super::{connect, run};
use crate::app::{self, LiveSettings};
use crate::config::Source;
use crate::kafka::DevBroker;
use crate::toolchains;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run the .wasm files as they are, and do not rebuild a handler when its source changes
    #[arg(long)]
    no_build: bool,
}

pub async fn execute(source: Source, arguments: Arguments) -> Result<()> {
    let source =
        if source.database.is_some() { source } else { connect::with_dev_database(&source) };
    let source = Source { reveal_errors: true, ..source };
    let settings = LiveSettings::load(source.clone())?;
    // The file's brokers may be production's, so only --brokers or its variable swaps in real ones.
    let broker = source.brokers.is_none().then(DevBroker::start).transpose()?;
    let brokers = source.brokers.clone().or(broker.as_ref().map(|broker| broker.address.clone()));
    let cluster = connect::cluster(&settings.current, brokers, broker.is_some())?;
    let _notice = connect::post_dev_notice(&source, &cluster)?;
    if source.is_only_database {
        let path = connect::dev_database_path(&source);
        for leftover in
            ["sqlite", "sqlite-wal", "sqlite-shm"].map(|extension| path.with_extension(extension))
        {
            if leftover.exists() {
                std::fs::remove_file(leftover)?;
            }
        }
        info!(path = %path.display(), "a new SQLite database, which the next start deletes");
    }
    if broker.is_some() && !source.is_only_database {
        warn!(
            "--database or BERTH_DATABASE is set: its outbox is drained into a broker that forgets everything at exit"
        );
    }
    if let Some(broker) = &broker {
        info!(
            address = broker.address.as_str(),
            "the in-process broker is up; berth's other commands find it from this folder"
        );
    } else {
        warn!(
            brokers = cluster.brokers.as_str(),
            "--brokers or BERTH_BROKERS is set: joining real groups, with errors revealed"
        );
    }
    let admin = match run::bind_admin(&settings.current).await {
        Err(_) if settings.current.admin.listen.is_none() => {
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?
        }
        bound => bound?,
    };
    info!("the console is at http://{}/", admin.local_addr()?);
    if !arguments.no_build {
        toolchains::keep_built(&settings.current.plugins)?;
    }
    app::run(settings, cluster, admin).await
}
