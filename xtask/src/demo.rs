//! `cargo xtask demo`: the shop on `berth dev`, driven with the commands that a user would type.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use rustix::process::Signal;

use crate::process::{self, Running};

const STEP_TIMEOUT: Duration = Duration::from_secs(60);
const RUST_CONTEXTS: [&str; 3] = ["billing", "notifications", "shipping"];
const ORDERS: &str = "plugins/sample-orders.sql";
const EVENTS: &str = "plugins/sample-events.jsonl";

pub fn run() -> Result<()> {
    let binaries = crate::build_host("debug")?;
    // The demo edits its settings and leaves contexts out, so it has a folder of its own.
    let folder = tempfile::tempdir()?;
    let (config, plugins) = (folder.path().join("berth.toml"), folder.path().join("plugins"));
    fs::create_dir(&plugins)?;
    for context in RUST_CONTEXTS {
        process::run(crate::guests::berth_for_rust(&binaries)?.args(["build", context]))?;
        let source = std::path::absolute("plugins")?.join(context);
        std::os::unix::fs::symlink(source, plugins.join(context))?;
    }
    let settings = fs::read_to_string("berth.toml")?;
    let (settings, _) =
        settings.split_once("# The other languages").context("berth.toml has lost that comment")?;
    fs::write(&config, settings)?;
    let berth = |arguments: &[&str]| {
        println!("$ berth {}", arguments.join(" "));
        let mut command = Command::new(binaries.join("berth"));
        command.args(arguments).env("BERTH_CONFIG", &config).env("BERTH_PLUGINS", &plugins);
        command
            .env("BERTH_LOG", if arguments[0] == "dev" { "info" } else { "warn" })
            .env_remove("BERTH_BROKERS")
            .env_remove("BERTH_DATABASE");
        command
    };

    println!(
        "\n== 1. Start the host. Each folder of plugins/ is a context, with a consumer group of its own.\n"
    );
    // In a group of its own, it gets Ctrl-C once, from xtask.
    let mut host =
        Running::start(berth(&["dev", "--no-build"]).stderr(Stdio::piped()).process_group(0))?;
    let log = follow(&mut host)?;
    let contexts = RUST_CONTEXTS.map(|name| format!("ready context=\"{name}\""));
    show_until(&log, &contexts.each_ref().map(String::as_str))?;

    println!(
        "\n== 2. An application takes three orders, and publishes them with plain SQL. Each is invoiced,"
    );
    println!("==    and each invoice leads to a letter.\n");
    println!("$ sqlite3 .berth/dev.sqlite < {ORDERS}");
    let database = rusqlite::Connection::open(folder.path().join(".berth/dev.sqlite"))?;
    database.execute_batch(&fs::read_to_string(ORDERS)?)?;
    show_until(&log, &["A-1001: please pay", "A-1002: please pay", "A-1003: please pay"])?;

    println!(
        "\n== 3. Two are paid. No carrier is set for Norway, so shipping A-1002 fails, retries and dies."
    );
    println!("==    Nobody pays for A-1003, so the event that billing scheduled cancels it.\n");
    process::run(&mut berth(&["publish", EVENTS]))?;
    show_until(&log, &["dead-lettered", "A-1001 leaves", "A-1003: your order is cancelled"])?;

    println!("\n== 4. Mend the cause while berth runs: add a carrier for Norway to berth.toml.\n");
    fs::write(&config, settings.replace("# carrier.NO", "carrier.NO"))?;
    show_until(&log, &["settings applied"])?;

    println!("\n== 5. Replay the dead letter. Only shipping gets it again.\n");
    process::run(&mut berth(&["dead", "replay", "shipping"]))?;
    show_until(&log, &["A-1002 leaves"])?;

    println!("\n== 6. Stop: finish what is running, commit, and leave the groups.\n");
    let status = host.end_with(Signal::TERM)?;
    log.iter().for_each(|line| println!("{line}"));
    ensure!(status.success(), "berth dev failed ({status})");
    println!("\n$ sqlite3 .berth/dev.sqlite 'select order_id, state from invoices'");
    let mut invoices =
        database.prepare("select order_id || '|' || state from invoices order by order_id")?;
    let invoices: Vec<String> =
        invoices.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    println!("{}", invoices.join("\n"));
    ensure!(
        invoices == ["A-1001|paid", "A-1002|paid", "A-1003|void"],
        "the invoices are not as they should be"
    );
    println!(
        "\nNow by hand: `cargo xtask berth dev`, and the commands above beside it. That also builds"
    );
    println!(
        "the shop's TypeScript, Python, Go and C, and replaces a handler live when you edit it."
    );
    Ok(())
}

fn follow(host: &mut Running) -> Result<Receiver<String>> {
    let stderr = BufReader::new(host.0.stderr.take().context("no log")?);
    let (lines, log) = mpsc::channel();
    std::thread::spawn(move || {
        stderr.lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
    });
    Ok(log)
}

/// Prints the host's log until each of these has appeared.
fn show_until(log: &Receiver<String>, awaited: &[&str]) -> Result<()> {
    let mut awaited = awaited.to_vec();
    while !awaited.is_empty() {
        let line = log
            .recv_timeout(STEP_TIMEOUT)
            .with_context(|| format!("berth dev did not log {awaited:?}"))?;
        println!("{line}");
        awaited.retain(|text| !line.contains(text));
    }
    Ok(())
}
