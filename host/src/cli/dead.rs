//! `berth dead`

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Result, bail};
use berth_core::names;
use berth_core::pattern::TypePattern;
use serde::Serialize;

use super::connect;
use super::output::{self, Format, plural};
use crate::config::{Source, did_you_mean};
use crate::dead_letters::{Replay, Request};
use crate::kafka::Role;
use crate::plugins::Listing;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy a context's dead letters back to their topics, for that context alone
    #[command(
        after_help = "Example:\n  berth dead replay shipping --type ordering.order.paid --limit 10"
    )]
    Replay(ReplayArguments),
}

#[derive(clap::Args)]
pub struct ReplayArguments {
    /// The context, by its folder's name
    context: String,
    /// Only this event type, which may end in `*`. The others wait for a later replay
    #[arg(long = "type", value_name = "TYPE")]
    types: Option<TypePattern>,
    /// At most this many
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Also those that are older than the inbox's retention
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Summary {
    replayed: u64,
}

pub async fn execute(source: &Source, Command::Replay(arguments): Command) -> Result<()> {
    let ReplayArguments { context, types, limit, force, format } = arguments;
    let settings = source.load()?;
    let producer = connect::producer(source, &settings, Role::Copier)?;
    let group = settings.context(&context).group.clone();

    // From the cluster, so that a replay needs no plugins, and finds topics that no handler reads today.
    let topics = producer.list_topics().await?;
    let is_dead = |topic: &&String| {
        names::source_topic(&group, topic).is_some_and(|source| topics.contains_key(source))
    };
    let dead_topics: BTreeSet<String> = topics.keys().filter(is_dead).cloned().collect();
    let folders = Listing::read(&settings).map(|listing| listing.contexts).unwrap_or_default();
    if dead_topics.is_empty() && !folders.contains(&context) {
        bail!(
            "there is no context {context:?}, and no dead topic of that name{}",
            did_you_mean(&context, folders)
        );
    }

    let max_age = (!force).then_some(settings.database.inbox_retention);
    let mut replay = Replay::new(
        &producer,
        Request {
            group,
            routes: settings.routes.clone(),
            types,
            limit,
            max_age,
            interrupted: super::interrupt::on_signal()?,
        },
    );
    let bar = output::progress("{wide_bar} {human_pos}/{human_len} dead letters read")?;
    let show = |total: u64, left| {
        bar.set_length(total);
        bar.set_position(total.saturating_sub(left));
    };
    let result = replay.run(&dead_topics, show).await;
    bar.finish_and_clear();
    format.print(&Summary { replayed: replay.replayed })?;
    result
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "replayed {}", plural(self.replayed, "dead letter"))
    }
}
