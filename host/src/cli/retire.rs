//! `berth retire`

use std::fmt;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::connect;
use super::output::Format;
use crate::config::{Source, did_you_mean};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth retire billing/invoice-on-order")]
pub struct Arguments {
    /// The context's folder, and the handler's name
    #[arg(value_name = "CONTEXT/HANDLER", value_parser = super::context_and_handler)]
    handler: (String, String),
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Retired {
    context: String,
    handler: String,
}

pub async fn execute(
    source: &Source,
    Arguments { handler: (context, handler), format }: Arguments,
) -> Result<()> {
    let store = connect::context_store(&connect::settings_with_database(source)?, &context)?;
    if !store.retire(&handler).await.with_context(|| store.store.url.label())? {
        let recorded = store.exchange_subscriptions(&[]).await?;
        bail!(
            "{context} has no recorded handler {handler:?}{}",
            did_you_mean(&handler, recorded.keys())
        );
    }
    format.print(&Retired { context, handler })
}

impl fmt::Display for Retired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { context, handler } = self;
        writeln!(f, "retired {context}/{handler}; a host that still has its file records it again")
    }
}
