//! `berth dead replay`

use std::fmt;
use std::num::NonZeroU32;
use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use berth_core::names;
use serde::Serialize;

use super::Selection;
use crate::cli::connect;
use crate::cli::output::{Format, plural};
use crate::config::Source;
use crate::dead_letters::{Replay, Request, browse};
use crate::kafka::{Producer, Role};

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
    ensure_routes_are_known(&request, &producer).await?;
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

/// With no route a topic counts as `envelope`, and every other reader of it would get the copies.
async fn ensure_routes_are_known(request: &Request, producer: &Producer) -> Result<()> {
    let (topics, context) = (producer.list_leaders().await?, &request.context);
    let group = &context.group;
    for source in request.dead_topics.iter().filter_map(|dead| names::source_topic(group, dead)) {
        let own = names::replay_topic(group, source);
        ensure!(
            context.routes.replay_topic(group, source).is_some() || !topics.contains_key(&own),
            "the dead letters of {source} go back through {own}, but these settings have no route for its \
             format; give the hosts' settings with --config, or delete that topic if the route is gone for good"
        );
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
