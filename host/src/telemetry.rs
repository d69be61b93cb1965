//! Logs, on standard error.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

/// A panic is a bug in berth. Nothing unsettled is committed, so the safe way out is to stop at once.
const PANIC_EXIT_CODE: i32 = 70;

#[derive(Clone, Copy)]
pub enum Style {
    /// Full timestamps, for a log collector.
    Service,
    /// The time of day alone, for a person at a terminal.
    Readable,
}

pub fn init(level: LevelFilter, style: Style) {
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let clock: fn(&mut Writer<'_>) -> std::fmt::Result = match style {
        Style::Service => |out| write!(out, "{:.3}", jiff::Timestamp::now()),
        Style::Readable => |out| write!(out, "{}", jiff::Timestamp::now().strftime("%T%.3f")),
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .with_target(false)
        .with_timer(clock)
        .log_internal_errors(false);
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
