//! `berth dead`

mod list;
mod replay;
mod show;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use berth_core::pattern::TypePattern;
use berth_core::replay::Filter;
use tracing::warn;

use super::output;
use crate::config::{Settings, Source, did_you_mean, parse_duration};
use crate::dead_letters::{Left, Request, dead_topics};
use crate::kafka::Producer;
use crate::plugins::Listing;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a context's dead letters that have not been replayed, with no keys or payloads
    List(list::Arguments),
    /// Print a dead letter whole, and with --run, the error that it meets today
    Show(show::Arguments),
    /// Copy a context's dead letters back, for that context alone
    Replay(replay::Arguments),
}

#[derive(clap::Args)]
struct Selection {
    /// The context, by its folder's name
    context: String,
    /// Only this event type, which may end in `*`
    #[arg(long = "type", value_name = "TYPE")]
    types: Option<TypePattern>,
    /// Only this error code
    #[arg(long)]
    code: Option<String>,
    /// Only those that died then or later: a time with an offset, or a duration ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time_ms)]
    since: Option<i64>,
    /// Only those that died before then
    #[arg(long, value_name = "TIME", value_parser = time_ms)]
    until: Option<i64>,
    /// Only this event's id, or this source as TOPIC/PARTITION/OFFSET. It may be given again
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    /// At most this many
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

pub async fn execute(source: &Source, command: Command) -> Result<()> {
    match command {
        Command::List(arguments) => list::execute(source, arguments).await,
        Command::Show(arguments) => show::execute(source, arguments).await,
        Command::Replay(arguments) => replay::execute(source, arguments).await,
    }
}

impl Selection {
    async fn into_request(self, settings: &Settings, producer: &Producer) -> Result<Request> {
        let Self { context: name, types, code, since, until, ids, limit } = self;
        let context = settings.context(&name);
        // From the cluster, so that no plugins are needed, and topics that no handler reads today are found.
        let dead_topics = dead_topics(&context.group, &producer.list_leaders().await?);
        let folders = Listing::read(settings).map(|listing| listing.contexts).unwrap_or_default();
        if dead_topics.is_empty() && !folders.contains(&name) {
            bail!(
                "there is no context {name:?}, and no dead topic of that name. The contexts are {}{}",
                listed(&folders),
                did_you_mean(&name, &folders)
            );
        }
        if dead_topics.is_empty() {
            // Kafka leaves out of its list what a login may not see.
            warn!(
                context = name,
                "no dead topic is to be seen: the context has never run, or this login has no ACL on them or their sources"
            );
        }
        let ids = ids.into_iter().collect();
        Ok(Request {
            context,
            dead_topics,
            filter: Filter { types, code, since_ms: since, until_ms: until, ids },
            limit,
            max_age: None,
            interrupted: super::interrupt::on_signal()?,
        })
    }
}

/// No error, because a replay that is run again rightly finds nothing.
fn explain_no_match(Left { types, codes }: &Left) {
    if !(types.is_empty() && codes.is_empty()) {
        warn!(
            "no dead letter matches. Those that wait have the types {} and the codes {}",
            listed(types),
            listed(codes)
        );
    }
}

fn listed(names: &BTreeSet<String>) -> String {
    let names = Vec::from_iter(names.iter().map(|name| format!("`{}`", name.escape_debug())));
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

/// It goes when it is dropped.
fn progress_bar() -> Result<impl Fn(u64, u64)> {
    let bar = output::progress("{wide_bar} {human_pos}/{human_len} dead letters read")?;
    Ok(move |total: u64, left| {
        if bar.length() != Some(total) {
            bar.set_length(total);
        }
        bar.set_position(total.saturating_sub(left));
    })
}

fn time_ms(text: &str) -> Result<i64, &'static str> {
    let past = parse_duration(text).and_then(|ago| jiff::Timestamp::now().checked_sub(ago).ok());
    let time = past.or(text.parse().ok());
    time.map(jiff::Timestamp::as_millisecond)
        .ok_or("expected a time such as 2027-01-02T10:00:00Z, or a duration such as 90m, 2h or 3d")
}
