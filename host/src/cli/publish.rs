//! `berth publish`

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, ensure};
use berth_core::formats::Outbound;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::connect;
use super::interrupt::{self, Interruptible};
use super::output::{self, Format, plural};
use crate::config::Source;
use crate::event_lines::{Event, EventLines};
use crate::kafka::{Acknowledgement, Producer, Role, TopicSpec};

const READ_BYTES: usize = 64 << 10;
const MAX_UNACKNOWLEDGED: usize = 20_000;
/// A record this large may be refused, so nothing follows it until it is acknowledged.
const LARGE_RECORD_BYTES: usize = 960 << 10;

#[derive(clap::Args)]
#[command(after_help = r#"Example:
  echo '{"type": "ordering.order.placed", "payload": {"orderId": "A-1"}}' | berth publish"#)]
pub struct Arguments {
    /// The events. Without it, or with `-`, standard input
    file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Summary {
    published: u64,
    /// Lines that were sent and not acknowledged. A line after the last one sent is in neither count.
    failed_lines: Vec<u64>,
    last_line_sent: u64,
}

struct Publisher<'a> {
    producer: &'a Producer,
    name: &'a str,
    topics: HashSet<String>,
    unacknowledged: VecDeque<(u64, Acknowledgement)>,
    summary: Summary,
    first_failure: Option<Error>,
}

pub async fn execute(source: &Source, arguments: Arguments) -> Result<()> {
    let settings = source.load()?;
    let producer = connect::producer(source, &settings, Role::Publisher)?;
    let path = arguments.file.filter(|path| path.as_os_str() != "-");
    let name = path.as_ref().map_or("stdin".to_owned(), |path| path.display().to_string());
    let file = match path {
        None => File::from(std::io::stdin().as_fd().try_clone_to_owned()?),
        Some(path) => {
            let mut file = File::open(path).with_context(|| format!("cannot read {name}"))?;
            // All or nothing, where the input can be read twice: a mended file can be sent again whole.
            if file.metadata()?.is_file() {
                let lines = EventLines::new(BufReader::new(&file), &name, &settings.routes);
                lines.check_all().context("nothing was published")?;
                file.rewind()?;
            }
            file
        }
    };
    let interrupted = interrupt::on_signal()?;
    let input = BufReader::with_capacity(READ_BYTES, Interruptible(file, interrupted.clone()));

    let mut publisher = Publisher {
        producer: &producer,
        name: &name,
        topics: HashSet::new(),
        unacknowledged: VecDeque::new(),
        summary: Summary::default(),
        first_failure: None,
    };
    let sent =
        publisher.send_all(EventLines::new(input, &name, &settings.routes), &interrupted).await;
    publisher.await_all_but(0).await;
    let result = publisher.first_failure.map_or(sent, Err);
    arguments.format.print(&publisher.summary)?;
    match publisher.summary.last_line_sent {
        0 => result.context("nothing was published"),
        line => result.with_context(|| format!("stopped after sending line {line}")),
    }
}

impl Publisher<'_> {
    async fn send_all(
        &mut self,
        mut events: EventLines<'_, impl BufRead>,
        interrupted: &CancellationToken,
    ) -> Result<()> {
        let progress = output::progress("{spinner} events sent: {human_pos}")?;
        let mut warned_of_key = false;
        while let Some(Event { line, outbound, lacks_key }) = events.next_event()? {
            ensure!(!interrupted.is_cancelled(), "interrupted");
            let Outbound { topic, record, .. } = &outbound;
            if lacks_key && !std::mem::replace(&mut warned_of_key, true) {
                warn!(
                    line,
                    "the payload lacks its route's key, so such events are keyed by id and keep no order"
                );
            }
            if !self.topics.contains(topic) {
                self.producer.ensure_topic(&TopicSpec::events(topic)).await?;
                self.topics.insert(topic.clone());
            }
            let sent = self
                .producer
                .send(&outbound)
                .await
                .with_context(|| format!("{}:{line}", self.name))?;
            self.unacknowledged.push_back((line, sent));
            self.summary.last_line_sent = line;
            progress.inc(1);
            self.await_all_but(if record.size_bytes() >= LARGE_RECORD_BYTES {
                0
            } else {
                MAX_UNACKNOWLEDGED
            })
            .await;
            if self.first_failure.is_some() {
                break;
            }
        }
        // Ctrl-C also ends whatever writes to the pipe, which looks like the end of the input.
        ensure!(!interrupted.is_cancelled(), "interrupted");
        Ok(())
    }

    /// Also takes the answers that are in already, so that a failure ends a slow stream soon.
    async fn await_all_but(&mut self, keep: usize) {
        while let excess = self.unacknowledged.len() > keep
            && let Some((line, sent)) =
                self.unacknowledged.pop_front_if(|(_, sent)| excess || sent.has_arrived())
        {
            match self.producer.acknowledged(sent).await {
                Ok(()) => self.summary.published += 1,
                Err(error) => {
                    self.summary.failed_lines.push(line);
                    self.first_failure.get_or_insert_with(|| {
                        Error::from(error).context(format!("{}:{line}", self.name))
                    });
                }
            }
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "published {}", plural(self.published, "event"))?;
        for run in self.failed_lines.chunk_by(|line, next| line + 1 == *next) {
            match run {
                [first, .., last] => writeln!(f, "not acknowledged: lines {first} to {last}")?,
                _ => writeln!(f, "not acknowledged: line {}", run[0])?,
            }
        }
        Ok(())
    }
}
