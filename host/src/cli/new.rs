//! `berth new`

use anyhow::{Context, Result};

use super::output;
use crate::config::Source;
use crate::toolchains::{self, Language};

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as billing/invoice-on-order
    #[arg(value_name = "CONTEXT/HANDLER", value_parser = super::context_and_handler)]
    handler: (String, String),
    /// The language to write it in
    #[arg(long, value_name = "LANGUAGE")]
    lang: Language,
}

pub fn execute(source: Source, arguments: Arguments) -> Result<()> {
    let source = Source { skips_unset_variables: true, ..source };
    let is_first = !source.path().exists();
    let settings = if is_first { source.parse("") } else { source.load() }?;
    let (context, name) = &arguments.handler;
    let (handler, main_file) =
        toolchains::write_starter(&settings.plugins, context, name, arguments.lang)?;
    let mut report = String::new();
    if is_first {
        let path = source.path().display();
        std::fs::write(source.path(), toolchains::starter_settings(&handler))
            .with_context(|| format!("cannot write {path}"))?;
        report += &format!("wrote {path}\n");
    }
    report += &format!("wrote {}\n", handler.path.join(main_file).display());
    output::print(&report)?;
    output::remark(&format!("next: `berth test {}`, and then `berth dev`", handler.label()));
    Ok(())
}
