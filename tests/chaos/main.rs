//! `cargo xtask chaos`: seeded faults on a replicated cluster, and then a check of what came of it.

mod application;
mod chain;
mod checker;
mod faults;
mod replica;
mod round;
mod servers;
mod tally;
mod watch;

use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use clap::Parser;

use servers::Servers;
use tally::Tally;

#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos")]
struct Options {
    /// Chooses the events, the settings and the faults. Without it, the clock does
    #[arg(long)]
    seed: Option<u32>,
    /// How long each round's faults go on
    #[arg(long, default_value = "1", value_parser = minutes)]
    minutes: Duration,
    /// Rounds on one cluster, each with the next seed
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    rounds: u64,
}

fn minutes(text: &str) -> Result<Duration, &'static str> {
    let minutes = text.parse::<f64>().ok().filter(|minutes| (0.1..=1440.0).contains(minutes));
    Ok(Duration::from_secs_f64(60.0 * minutes.ok_or("not a number from 0.1 to 1440")?))
}

fn main() -> ExitCode {
    let Options { seed, minutes, rounds } = Options::parse();
    let first = seed.map_or_else(|| UNIX_EPOCH.elapsed().unwrap().as_secs() % 1_000_000, u64::from);
    xtask::process::forward_signals().unwrap();
    let (servers, total, mut failed) = (Servers::start(), Tally::default(), Vec::new());
    for seed in first..first + rounds {
        let tally = Tally::default();
        if !round::play(seed, minutes, &servers, &tally) {
            failed.push(seed);
        }
        println!("{tally}");
        total.absorb(tally);
    }
    if rounds > 1 {
        println!("All {rounds} rounds:\n{total}");
    }
    if failed.is_empty() {
        println!("Every guarantee held.");
        ExitCode::SUCCESS
    } else {
        println!("These seeds failed: {failed:?}");
        ExitCode::FAILURE
    }
}
