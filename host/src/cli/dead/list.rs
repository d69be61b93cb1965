//! `berth dead list`

use std::fmt;
use std::io::{BufWriter, IsTerminal, Write};

use anyhow::Result;
use berth_core::envelope::Envelope;
use serde::Serialize;
use tracing::info;

use super::Selection;
use crate::cli::connect;
use crate::cli::output::{goes_on, plural};
use crate::config::Source;
use crate::dead_letters::{Found, browse};
use crate::kafka::Role;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth dead list shipping --code NO_CARRIER --since 2h")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Also those that have been replayed
    #[arg(long)]
    all: bool,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
}

/// What may be shown of a dead letter to anyone.
#[derive(Serialize)]
pub(super) struct Summary<'a> {
    died_at: Option<String>,
    source: Option<&'a str>,
    /// Poison has none, and a stream has several.
    events: Vec<Event<'a>>,
    reason: Option<&'a str>,
    code: Option<&'a str>,
    handler: Option<&'a str>,
    attempt: Option<u32>,
    /// Why it does not decode.
    poison: Option<String>,
    replayed: bool,
}

#[derive(Serialize)]
struct Event<'a> {
    id: &'a str,
    r#type: &'a str,
}

pub async fn execute(source: &Source, Arguments { selection, all, json }: Arguments) -> Result<()> {
    let settings = source.load()?;
    let producer = connect::producer(source, &settings, Role::Copier)?;
    let request = selection.into_request(&settings, &producer).await?;
    let (mut out, mut count) = (BufWriter::new(std::io::stdout().lock()), 0_u64);
    // On a terminal, the lines are the progress.
    let bar = (!out.get_ref().is_terminal()).then(super::progress_bar).transpose()?;
    let show_progress = |total, left| bar.iter().for_each(|bar| bar(total, left));
    let print = |found: Found<'_>| {
        count += 1;
        let summary = Summary::of(&found);
        let line = if json { serde_json::to_string(&summary)? + "\n" } else { summary.to_string() };
        let written = out.write_all(line.as_bytes());
        goes_on(written.and_then(|()| if bar.is_none() { out.flush() } else { Ok(()) }))
    };
    let left = browse(&producer.cluster, &request, all, show_progress, print)?;
    drop(bar);
    if goes_on(out.flush())?.is_continue() {
        info!("{}", plural(count, "dead letter"));
    }
    if count == 0 {
        super::explain_no_match(&left);
    }
    Ok(())
}

impl<'a> Summary<'a> {
    pub fn of(Found { letter, is_replayed, .. }: &'a Found<'_>) -> Self {
        let died_at = letter.died_ms.and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
        let event = |it: &'a Envelope<'_>| Event { id: &it.id, r#type: &it.event_type };
        Self {
            died_at: died_at.map(|time| format!("{time:.3}")),
            source: letter.source,
            events: letter.events().iter().map(event).collect(),
            reason: letter.reason,
            code: letter.code,
            handler: letter.handler,
            attempt: letter.attempt,
            poison: letter.poison.as_ref().map(ToString::to_string),
            replayed: *is_replayed,
        }
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, event_type) = self.events.first().map(|event| (event.id, event.r#type)).unzip();
        write!(f, "{}", self.died_at.as_deref().unwrap_or("-"))?;
        for cell in [self.source, event_type, id, self.code, self.handler, self.reason] {
            write!(f, "  {}", cell.unwrap_or("-").escape_debug())?;
        }
        if self.events.len() > 1 {
            write!(f, "  (and {})", plural(self.events.len() - 1, "more event"))?;
        }
        self.poison.iter().try_for_each(|cause| write!(f, "  ({cause})"))?;
        writeln!(f, "{}", if self.replayed { "  replayed" } else { "" })
    }
}
