//! `berth dead show`

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_core::record::{Received, TopicPartition};
use berth_core::{dead_letter, names};
use serde::Serialize;

use super::Selection;
use super::list::Summary;
use crate::cases::{Rerun, rerun};
use crate::cli::output::Format;
use crate::cli::{connect, ensure_unblocked};
use crate::config::{Identity, Source};
use crate::dead_letters::{Found, browse};
use crate::kafka::Role;
use crate::plugins::{Folder, Plan};
use crate::store::ContextStore;
use crate::telemetry::quote;
use crate::wasm::Runtime;

#[derive(clap::Args)]
#[command(after_help = "It shows the first that matches, unless --limit says more.\n\n\
                        Example:\n  berth dead show shipping orders/2/41 --run")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// As --id
    id: Option<String>,
    /// Also those that have been replayed
    #[arg(long)]
    all: bool,
    /// Run it through the handlers in the plugins folder, and print their errors in full. Their SQL is
    /// rolled back, nothing is published, and no request is sent
    #[arg(long)]
    run: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Whole<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    /// In the dead topic.
    position: String,
    key: Option<Bytes>,
    headers: Vec<(String, Option<Bytes>)>,
    value: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<Vec<Rerun>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Bytes {
    Text(String),
    Other { base64: String },
}

struct Stage {
    plan: Plan,
    store: Arc<ContextStore>,
}

pub async fn execute(source: &Source, arguments: Arguments) -> Result<()> {
    let Arguments { mut selection, id, all, run, format } = arguments;
    selection.ids.extend(id);
    selection.limit.get_or_insert(selection.ids.len().max(1) as u64);
    let settings = source.load()?;
    let producer = connect::producer(source, &settings, Role::Copier)?;
    let request = selection.into_request(&settings, &producer).await?;
    let stage = if run { Some(Stage::load(source, &request.context.name).await?) } else { None };

    let (runtime, mut has_shown) = (tokio::runtime::Handle::current(), false);
    let show = |found: Found<'_>| {
        let run =
            |stage: &Stage| tokio::task::block_in_place(|| runtime.block_on(stage.run(&found)));
        format.print(&Whole::of(&found, stage.as_ref().map(run).transpose()?))?;
        has_shown = true;
        Ok(ControlFlow::Continue(()))
    };
    let left = browse(&producer.cluster, &request, all, |_, _| (), show)?;
    if !has_shown {
        super::explain_no_match(&left);
        bail!(
            "there is no such dead letter{}",
            if all { "" } else { " waiting; --all also looks at replayed ones" }
        );
    }
    Ok(())
}

impl Stage {
    async fn load(source: &Source, context: &str) -> Result<Self> {
        let settings = connect::settings_with_database(source)?;
        let mut folder = Folder::new(context, &settings);
        folder.scan(&Runtime::new()?, &settings).await;
        let plan = folder.plan();
        ensure_unblocked(&plan)?;
        Ok(Self { plan, store: connect::context_store(&settings, context)? })
    }

    /// As its replay would arrive.
    async fn run(&self, Found { at, received, .. }: &Found<'_>) -> Result<Vec<Rerun>> {
        let Identity { group, routes, .. } = &*self.plan.context;
        let source = names::source_topic(group, &at.topic).context("not a dead topic")?;
        let record = dead_letter::replay_copy(received, group);
        let received = Arc::new(Received { record, ..**received });
        let topic = routes.replay_destination(group, source);
        let (at, decoder) = (Arc::new(TopicPartition { topic, ..**at }), routes.decoder(source));
        let Ok(events) = decoder.decode(&received, &at) else { return Ok(Vec::new()) };
        let reruns = rerun(&self.plan, &self.store, &at, &received, &events).await;
        reruns.with_context(|| format!("cannot run it on {}", self.store.store.url.label()))
    }
}

impl<'a> Whole<'a> {
    fn of(found: &'a Found<'_>, run: Option<Vec<Rerun>>) -> Self {
        let Received { offset, record, .. } = found.received;
        let header = |(name, value): (_, Option<_>)| {
            (String::from_utf8_lossy(name).into_owned(), value.map(Bytes::of))
        };
        Self {
            summary: Summary::of(found),
            position: found.at.place(*offset),
            key: record.key().map(Bytes::of),
            headers: record.headers().map(header).collect(),
            value: record.value().map(Bytes::of),
            run,
        }
    }
}

impl Bytes {
    fn of(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Self::Text(text.to_owned()),
            _ => Self::Other { base64: BASE64_STANDARD.encode(bytes) },
        }
    }

    fn shown(bytes: &Option<Self>) -> String {
        match bytes {
            None => "(null)".to_owned(),
            Some(Self::Text(text)) => text.clone(),
            Some(Self::Other { base64 }) => format!("(base64) {base64}"),
        }
    }
}

impl fmt::Display for Whole<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let block = |f: &mut fmt::Formatter<'_>, label: &str, text: &str| match text.trim_end() {
            "" => Ok(()),
            text => writeln!(f, "{}", quote(&format!("{label:>7}"), text)),
        };
        self.summary.fmt(f)?;
        block(f, "at", &self.position)?;
        block(f, "key", &Bytes::shown(&self.key))?;
        for (name, value) in &self.headers {
            block(f, "header", &format!("{name}: {}", Bytes::shown(value)))?;
        }
        block(f, "value", &Bytes::shown(&self.value))?;
        if self.run.as_ref().is_some_and(Vec::is_empty) {
            writeln!(f, "\nno handler would get it")?;
        }
        for rerun in self.run.iter().flatten() {
            let outcome = match &rerun.code {
                _ if rerun.is_applied => "has applied it, and would not be called".to_owned(),
                Some(code) => format!("fails with {code}"),
                None => "succeeds".to_owned(),
            };
            let Rerun { handler, digest, event, .. } = rerun;
            writeln!(f, "\n{handler} ({digest:.19}) on {}: {outcome}", event.escape_debug())?;
            block(f, "error", &rerun.error)?;
            block(f, "printed", &rerun.printed)?;
            block(f, "emits", &rerun.emits.join("\n"))?;
            for request in &rerun.requests {
                block(
                    f,
                    "request",
                    &format!("{request} was not sent, so the handler got no answer"),
                )?;
            }
        }
        Ok(())
    }
}
