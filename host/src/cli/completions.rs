//! `berth completions`

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(berth completions bash)")]
pub struct Arguments {
    /// The shell that will read the script
    shell: Shell,
}

pub fn execute(Arguments { shell }: Arguments) -> Result<()> {
    // Not straight to standard output, where a closed pipe would be a panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::CommandLine::command(), "berth", &mut script);
    super::output::print(&String::from_utf8(script)?)
}
