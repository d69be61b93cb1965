//! `berth run`

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use anyhow::{Context, Result};
use tokio::net::TcpListener;

use super::connect;
use crate::app::{self, LiveSettings};
use crate::config::{Settings, Source};

const DEFAULT_ADMIN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9464));

pub async fn execute(source: Source) -> Result<()> {
    let settings = LiveSettings::load(source)?;
    let cluster =
        connect::cluster(&settings.current, settings.current.kafka.brokers.clone(), false)?;
    settings.current.database.url.as_ref().context(connect::NO_DATABASE)?;
    let admin = bind_admin(&settings.current).await?;
    app::run(settings, cluster, admin).await
}

pub async fn bind_admin(settings: &Settings) -> Result<TcpListener> {
    let address = settings.admin.listen.unwrap_or(DEFAULT_ADMIN);
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; set `listen` under [admin]"))
}
