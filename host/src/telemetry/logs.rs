//! Logs, on standard error.

use std::fmt::{self, Debug};
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::{RecordFields, VisitOutput};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer};
use tracing_subscriber::prelude::*;

/// A panic is a bug in berth. Nothing unsettled is committed, so the safe way out is to stop at once.
const PANIC_EXIT_CODE: i32 = 70;

#[derive(Clone, Copy)]
pub enum Style {
    /// Full timestamps, for a log collector.
    Service,
    /// The time of day alone, for a person at a terminal.
    Readable,
    /// One JSON object a line.
    Json,
}

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub fn init(level: LevelFilter, style: Style) {
    IS_JSON.store(matches!(style, Style::Json), Ordering::Relaxed);
    let colour = takes_colour(&std::io::stderr());
    let clock: fn(&mut Writer<'_>) -> fmt::Result = match style {
        Style::Service | Style::Json => |out| write!(out, "{:.3}", jiff::Timestamp::now()),
        Style::Readable => |out| write!(out, "{}", jiff::Timestamp::now().strftime("%T%.3f")),
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_timer(clock)
        .log_internal_errors(false);
    let lines = match style {
        Style::Json => lines.json().flatten_event(true).with_ansi(false).boxed(),
        _ => lines.fmt_fields(Fields(style)).with_ansi(colour).boxed(),
    };
    // Only berth's own events: a library's may quote a payload.
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("berth", level))
        .init();

    std::panic::set_hook(Box::new(|panic| {
        // A formatted message may quote a payload too.
        let cause = panic.payload().downcast_ref::<&str>().copied();
        let place = panic.location().map(ToString::to_string);
        tracing::error!(cause, place, "berth has a bug and stops; no event is lost");
        std::process::exit(PANIC_EXIT_CODE);
    }));
}

/// By the rules that clap has for the help, where an empty `NO_COLOR` counts as unset.
pub fn takes_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_some_and(|name| name != "dumb")
}

/// The error that ends a command. It is written at any level, and is JSON where the log is.
pub fn write_last_error(error: &anyhow::Error) {
    let message = format!("{error:#}");
    let line = if IS_JSON.load(Ordering::Relaxed) {
        let timestamp = format!("{:.3}", jiff::Timestamp::now());
        serde_json::json!({"timestamp": timestamp, "level": "ERROR", "message": message})
            .to_string()
    } else {
        format!("error: {message}")
    };
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// For a person, text of several lines, such as a stack trace, goes below its log line.
struct Fields(Style);

struct FieldWriter<'a> {
    inline: DefaultVisitor<'a>,
    below: Option<String>,
}

impl<'w> FormatFields<'w> for Fields {
    fn format_fields<R: RecordFields>(&self, mut out: Writer<'w>, fields: R) -> fmt::Result {
        let below = matches!(self.0, Style::Readable).then(String::new);
        let mut writer = FieldWriter { inline: DefaultVisitor::new(out.by_ref(), true), below };
        fields.record(&mut writer);
        let FieldWriter { inline, below } = writer;
        inline.finish()?;
        out.write_str(&below.unwrap_or_default())
    }
}

impl Visit for FieldWriter<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.inline.record_debug(field, value);
    }

    fn record_str(&mut self, field: &Field, text: &str) {
        match &mut self.below {
            Some(below) if matches!(field.name(), "error" | "stderr") && text.contains('\n') => {
                *below += &format!("\n{}", quote(field.name(), text));
            }
            _ => self.inline.record_str(field, text),
        }
    }
}

/// Text as an indented block, in which nothing can pass for a line of berth's or steer the terminal.
pub fn quote(label: &str, text: &str) -> String {
    let line = |line: &str| {
        let line = line.replace('\t', "    ").replace(char::is_control, "\u{fffd}");
        format!("    {label} | {line}")
    };
    Vec::from_iter(text.trim_end().lines().map(line)).join("\n")
}
