//! `berth new`

use anyhow::{Context, Result};

use super::output;
use crate::config::Source;
use crate::toolchains::{self, Language};

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as billing/invoice-on-order
    #[arg(value_name = "CONTEXT/HANDLER")]
    handler: String,
    #[arg(long, value_name = "LANGUAGE")]
    lang: Language,
}

pub fn execute(source: Source, arguments: Arguments) -> Result<()> {
    let source = Source { skips_unset_variables: true, ..source };
    let is_first = !source.path().exists();
    let settings = if is_first { source.parse("") } else { source.load() }?;
    let (handler, main_file) =
        toolchains::write_starter(&settings.plugins, &arguments.handler, arguments.lang)?;
    let mut report = String::new();
    if is_first {
        let path = source.path().display();
        std::fs::write(source.path(), toolchains::starter_settings(&handler))
            .with_context(|| format!("cannot write {path}"))?;
        report += &format!("wrote {path}\n");
    }
    report += &format!("wrote {}\n", handler.path.join(main_file).display());
    report += &format!("next: `berth test {}`, and then `berth dev`\n", handler.label());
    output::print(&report)
}
