//! `berth retire`

use anyhow::{Context, Result, bail};

use super::connect;
use crate::config::{Source, did_you_mean};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth retire billing/invoice-on-order")]
pub struct Arguments {
    /// The context's folder, and the handler's name
    #[arg(value_name = "CONTEXT/HANDLER", value_parser = super::context_and_handler)]
    handler: (String, String),
}

pub async fn execute(
    source: &Source,
    Arguments { handler: (context, handler) }: Arguments,
) -> Result<()> {
    let store = connect::context_store(&connect::settings_with_database(source)?, &context)?;
    if !store.retire(&handler).await.with_context(|| store.store.url.label())? {
        let recorded = store.exchange_subscriptions(&[]).await?;
        bail!(
            "{context} has no recorded handler {handler:?}{}",
            did_you_mean(&handler, recorded.keys())
        );
    }
    super::output::print(&format!(
        "retired {context}/{handler}; a host that still has its file records it again\n"
    ))
}
