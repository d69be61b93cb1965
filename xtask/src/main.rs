//! All set-up: `cargo xtask demo`, `test`, `chaos`, `services`, `bench`, `lint` and `berth`.

mod demo;
mod guest_rust;
mod guests;
mod lint;
mod otlp;
mod tools;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Parser;
use xtask::kafka::Kafka;
use xtask::postgres::Postgres;
use xtask::process::{self, cargo, run};
use xtask::{cache, java};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Watch the shop's events flow, fail, retry, die and be replayed. Needs only Rust
    Demo,
    /// Run every test, on real Kafka and PostgreSQL: its own, or BERTH_TEST_BROKERS and BERTH_TEST_DATABASE
    Test {
        /// Passed to the test binaries, such as a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        filters: Vec<String>,
    },
    /// Check the guarantees under seeded faults, on three brokers. `chaos -- --help` lists the options
    Chaos {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Keep Kafka and PostgreSQL up for work by hand, until Ctrl-C
    Services,
    /// Time the release binary beside its peers. `bench -- --help` lists the options
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Run the formatters and linters on the host, the guests and the peers, with warnings denied
    Lint,
    /// Run this checkout's berth, with Rust's wasm target and Zig at hand: `cargo xtask berth build`
    Berth {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

fn main() -> ExitCode {
    let result = perform(Task::parse()).inspect_err(|error| eprintln!("error: {error:#}"));
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn perform(task: Task) -> Result<()> {
    std::env::set_current_dir(Path::new(&std::env::var("CARGO_MANIFEST_DIR")?).join(".."))?;
    process::forward_signals()?;
    match task {
        Task::Demo => demo::run(),
        Task::Test { filters } => {
            let binaries = build_host("debug")?;
            run(&mut cargo(["test", "--workspace", "--no-run", "--quiet"]))?;
            let mut test = cargo(["test", "--workspace", "--no-fail-fast"]);
            // The tests mostly wait, so more run at once than a small machine has cores.
            test.env(
                "RUST_TEST_THREADS",
                std::env::var_os("RUST_TEST_THREADS").unwrap_or("4".into()),
            );
            if filters.is_empty() {
                // The shop's own cases.
                run(guests::berth(&binaries)?.arg("test"))?;
            }
            test.env("BERTH_TEST_GUEST_PATH", guests::path()?);
            test.env("BERTH_TEST_NEIGHBOURS", java::build(java::NEIGHBOURS)?);
            test.env("BERTH_TEST_DEBEZIUM", java::build(java::DEBEZIUM)?);
            test.env("BERTH_TEST_OTLP", otlp::build()?);
            test.env("BERTH_TEST_PROMTOOL", tools::promtool()?);
            on_services(test.arg("--").args(filters), &binaries)
        }
        Task::Chaos { options } => {
            let binaries = build_host("debug")?;
            run(with_binaries(Command::new(binaries.join("chaos")).args(options), &binaries)?)
        }
        Task::Services => {
            let (kafka, postgres) = (Kafka::start(Some(9092))?, Postgres::start()?);
            println!("export BERTH_BROKERS={0} BERTH_TEST_BROKERS={0}", kafka.brokers);
            postgres.variables().iter().for_each(|(name, value)| println!("export {name}={value}"));
            println!("export BERTH_DATABASE=$BERTH_TEST_DATABASE");
            eprintln!("Kafka and PostgreSQL are up. Ctrl-C stops them and deletes their data.");
            kafka.wait()
        }
        Task::Bench { options } => {
            let is_smoke = options.iter().any(|option| option == "--smoke");
            let binaries = build_host(if is_smoke { "debug" } else { "release" })?;
            let mut bench = Command::new(binaries.join("bench"));
            bench.env("BERTH_TEST_SPRING", java::build(java::SPRING)?);
            bench.env("BERTH_TEST_PARALLEL", java::build("tests/peers/parallel")?);
            bench.env("BERTH_TEST_DEBEZIUM", java::build(java::DEBEZIUM)?);
            bench.env("BERTH_TEST_OTLP", otlp::build()?);
            on_services(bench.args(options), &binaries)
        }
        Task::Lint => lint::everything(),
        Task::Berth { arguments } => run(guests::berth(&build_host("debug")?)?.args(arguments)),
    }
}

fn target_folder() -> Result<PathBuf> {
    let metadata = process::output(&mut cargo(["metadata", "--no-deps", "--format-version=1"]))?;
    let mut metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(serde_json::from_value(metadata["target_directory"].take())?)
}

/// Returns the folder of the binaries. Always the whole workspace, so that dependencies are built once.
fn build_host(profile: &str) -> Result<PathBuf> {
    run(cargo(["build", "--workspace"]).args((profile == "release").then_some("--release")))?;
    Ok(target_folder()?.join(profile))
}

fn with_binaries<'a>(command: &'a mut Command, binaries: &Path) -> Result<&'a mut Command> {
    Ok(command
        .env("BERTH_TEST_BINARIES", binaries)
        .env("BERTH_TEST_GUESTS", guests::build_tests()?))
}

/// Runs a command that needs the binary, the test guests, Kafka and PostgreSQL.
fn on_services(command: &mut Command, binaries: &Path) -> Result<()> {
    with_binaries(command, binaries)?
        .env("BERTH_TEST_LANGUAGES", guests::build_languages(binaries)?);
    let lacks = |name: &str| std::env::var_os(name).is_none_or(|value| value.is_empty());
    let kafka = lacks("BERTH_TEST_BROKERS").then(|| Kafka::start(None)).transpose()?;
    let postgres = lacks("BERTH_TEST_DATABASE").then(Postgres::start).transpose()?;
    command.envs(kafka.iter().map(|kafka| ("BERTH_TEST_BROKERS", &kafka.brokers)));
    run(command.envs(postgres.iter().flat_map(Postgres::variables)))
}
