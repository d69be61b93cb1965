//! `berth dead replay`

use std::fmt;
use std::num::NonZeroU32;
use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;

use super::Selection;
use crate::cli::connect;
use crate::cli::output::{Format, plural};
use crate::config::Source;
use crate::dead_letters::{Replay, browse};
use crate::kafka::Role;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth dead replay shipping --code NO_CARRIER --rate 50")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// At most this many a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    /// Count them, and copy none
    #[arg(long)]
    dry_run: bool,
    /// Also those that are older than the inbox's retention
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Summary {
    Replayed(u64),
    WouldReplay(u64),
}

pub async fn execute(source: &Source, arguments: Arguments) -> Result<()> {
    let Arguments { selection, rate, dry_run, force, format } = arguments;
    let settings = source.load()?;
    let producer = connect::producer(source, &settings, Role::Copier)?;
    let mut request = selection.into_request(&settings, &producer).await?;
    request.max_age = (!force).then_some(settings.database.inbox_retention);

    let (progress, mut count) = (super::progress_bar()?, 0);
    let result = if dry_run {
        browse(&producer.cluster, &request, false, progress, |_| {
            count += 1;
            Ok(ControlFlow::Continue(()))
        })
    } else {
        let mut replay = Replay::new(&producer, &request, rate);
        let result = replay.run(progress).await;
        count = replay.replayed;
        result
    };
    format.print(&if dry_run { Summary::WouldReplay(count) } else { Summary::Replayed(count) })?;
    let left = result?;
    if count == 0 {
        super::explain_no_match(&left);
    }
    Ok(())
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replayed(count) => writeln!(f, "replayed {}", plural(count, "dead letter")),
            Self::WouldReplay(count) => {
                writeln!(f, "would replay {}", plural(count, "dead letter"))
            }
        }
    }
}
