//! The command line: one file per command.

mod build;
mod check;
mod completions;
mod connect;
mod dead;
mod dev;
mod interrupt;
mod new;
mod outbox;
mod output;
mod publish;
mod retire;
mod run;
mod status;
mod steer;
mod test;
mod topology;

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use tracing::level_filters::LevelFilter;

use crate::config::{Settings, Source};
use crate::plugins::{Folder, Listing, Plan};
use crate::telemetry::{self, Style};
use crate::wasm::Runtime;

/// As clap's.
const USAGE_EXIT_CODE: i32 = 2;

const OVERVIEW: &str = "\
Results go to standard output, and the rest to standard error. The exit code is 0 for success,
1 for a failure, 2 for a mistake in the command line, and 70 for a bug in berth.

Example:
  berth new billing/invoice-on-order --lang python
  berth test
  berth dev";

/// Owns a system's Kafka consumers, and runs event handlers as WebAssembly components.
#[derive(Parser)]
#[command(name = "berth", version, after_help = OVERVIEW)]
pub struct CommandLine {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run the host against real brokers and a database
    #[command(after_help = "Example:\n  berth run --config production.toml")]
    Run,
    /// Run the host on an in-process broker and a throw-away database, with full error messages
    #[command(after_help = "Example:\n  berth dev --log debug")]
    Dev(dev::Arguments),
    /// Write a working handler, with cases to test it
    #[command(after_help = "Example:\n  berth new billing/invoice-on-order --lang python")]
    New(new::Arguments),
    /// Compile handlers, and put each .wasm into its context
    #[command(after_help = "Example:\n  berth build billing")]
    Build(build::Arguments),
    /// Build handlers, and run them on their cases with no broker
    #[command(after_help = "Example:\n  berth test billing/invoice-on-order")]
    Test(test::Arguments),
    /// Validate the settings and the components, offline
    #[command(after_help = "Example:\n  berth check --config staging.toml")]
    Check(check::Arguments),
    /// Show topics, groups and who consumes what
    #[command(after_help = "Example:\n  berth topology --apply")]
    Topology(topology::Arguments),
    /// Send events to Kafka, one JSON object per line
    Publish(publish::Arguments),
    /// Show what is wrong, since when, and what mends it
    #[command(after_help = "Example:\n  berth status shipping --json")]
    Status(status::Arguments),
    /// Stop a context's handlers on every replica, until it is resumed
    #[command(after_help = "Example:\n  berth pause shipping")]
    Pause(steer::Arguments),
    /// End a pause, and try halted records again
    #[command(after_help = "Example:\n  berth resume shipping")]
    Resume(steer::Arguments),
    /// Make a stuck record a dead letter, so that its partition goes on
    Skip(steer::SkipArguments),
    /// Work with dead letters
    #[command(subcommand)]
    #[command(after_help = "Example:\n  berth dead list shipping")]
    Dead(dead::Command),
    /// Work with the outbox
    #[command(subcommand)]
    #[command(after_help = "Example:\n  berth outbox stats")]
    Outbox(outbox::Command),
    /// Stop holding the events of a handler whose file has been deleted
    Retire(retire::Arguments),
    /// Print a script that completes berth's commands and options in a shell
    Completions(completions::Arguments),
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
struct Options {
    /// The settings file [default: berth.toml]
    #[arg(long, global = true, env = "BERTH_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Kafka's brokers, as host:port,host:port
    #[arg(long, global = true, env = "BERTH_BROKERS", hide_env_values = true, value_name = "LIST")]
    brokers: Option<String>,
    /// The database, as a postgres:// or sqlite: URL
    #[arg(long, global = true, env = "BERTH_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<String>,
    /// The folder of contexts
    #[arg(long, global = true, env = "BERTH_PLUGINS", value_name = "FOLDER")]
    plugins: Option<PathBuf>,
    /// How much to log: error, warn, info or debug
    #[arg(long, global = true, env = "BERTH_LOG", default_value = "info", value_name = "LEVEL")]
    log: LevelFilter,
    /// How to write the log
    #[arg(
        long,
        global = true,
        env = "BERTH_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl CommandLine {
    pub fn read() -> Self {
        let matches = Self::command().get_matches();
        let mut line = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        // The variable may name production's, where a case would take locks.
        if matches!(line.command, Command::Test(_))
            && matches.value_source("database") != Some(ValueSource::CommandLine)
        {
            line.options.database = None;
        }
        line
    }

    pub async fn execute(self) -> Result<()> {
        let Options { config, brokers, database, plugins, log, log_format } = self.options;
        let style = match (log_format, &self.command) {
            (LogFormat::Json, _) => Style::Json,
            (LogFormat::Text, Command::Run) => Style::Service,
            (LogFormat::Text, _) => Style::Readable,
        };
        telemetry::init(log, style);
        let source = Source {
            file: config,
            brokers: brokers.map(|list| parse_secret("--brokers", &list)),
            database: database.map(|url| parse_secret("--database", &url)),
            plugins,
            ..Source::default()
        };
        match self.command {
            Command::Run => run::execute(source).await,
            Command::Dev(arguments) => dev::execute(source, arguments).await,
            Command::New(arguments) => new::execute(source, arguments),
            Command::Build(arguments) => build::execute(source, arguments),
            Command::Test(arguments) => test::execute(source, arguments).await,
            Command::Check(arguments) => check::execute(&source, arguments).await,
            Command::Topology(arguments) => topology::execute(&source, arguments).await,
            Command::Publish(arguments) => publish::execute(&source, arguments).await,
            Command::Status(arguments) => status::execute(&source, arguments).await,
            Command::Pause(arguments) => steer::pause(&source, arguments).await,
            Command::Resume(arguments) => steer::resume(&source, arguments).await,
            Command::Skip(arguments) => steer::skip(&source, arguments).await,
            Command::Outbox(command) => outbox::execute(&source, command).await,
            Command::Retire(arguments) => retire::execute(&source, arguments).await,
            Command::Completions(arguments) => completions::execute(arguments),
            Command::Dead(command) => dead::execute(&source, command).await,
        }
    }
}

/// Not left to clap, whose errors repeat the value, which may hold a password.
fn parse_secret<T: FromStr<Err: Display>>(option: &str, value: &str) -> T {
    value.parse().unwrap_or_else(|cause| {
        telemetry::write_last_error(&anyhow!("{option}: {cause}"));
        std::process::exit(USAGE_EXIT_CODE)
    })
}

fn context_and_handler(path: &str) -> Result<(String, String), &'static str> {
    path.trim_end_matches('/')
        .split_once('/')
        .filter(|(context, _)| !context.is_empty())
        .map(|(context, handler)| (context.to_owned(), handler.to_owned()))
        .ok_or("expected CONTEXT/HANDLER, as in billing/invoice-on-order")
}

/// What a host that started now would run.
async fn load_plans(listing: &Listing, settings: &Settings) -> Result<Vec<Plan>> {
    let (runtime, settings) = (Runtime::new()?, Arc::new(settings.clone()));
    let _spinner = output::spinner("compiling the handlers".to_owned());
    let load = |name: &String| {
        let (mut folder, runtime, settings) =
            (Folder::new(name, &settings), runtime.clone(), settings.clone());
        tokio::spawn(async move {
            folder.scan(&runtime, &settings).await;
            folder.plan()
        })
    };
    let mut plans = futures_util::future::try_join_all(listing.contexts.iter().map(load)).await?;
    plans.retain(|plan| !plan.is_empty());
    Ok(plans)
}

fn ensure_unblocked(plan: &Plan) -> Result<()> {
    let Some(problem) = plan.problems.iter().find(|problem| problem.blocks) else { return Ok(()) };
    bail!("{problem}")
}
