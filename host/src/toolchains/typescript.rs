//! TypeScript and JavaScript: checked, bundled, and joined with the StarlingMonkey engine by jco.

use std::fs;

use anyhow::Result;

use super::HandlerFolder;
use super::files::WIT;
use super::tool::{self, Tool};

const ADVICE: &str = "get Node.js 26 or later from https://nodejs.org";
const NODE: Tool = Tool { program: "node", advice: ADVICE };
const NPM: Tool = Tool { program: "npm", advice: ADVICE };
const PACKAGES: &[&str] = &["@bytecodealliance/jco@1.43.0", "esbuild@0.28.2", "typescript@7.1.2"];
const INSTALL: [&str; 4] = ["install", "--no-audit", "--no-fund", "--loglevel=error"];

pub fn build(handler: &HandlerFolder) -> Result<Vec<u8>> {
    let tools = tool::fetched(PACKAGES, |folder| {
        NPM.run(NPM.command(folder).args(INSTALL).arg("--prefix=.").args(PACKAGES))
    })?;
    let run = |program: &str, arguments: &str| {
        let program = tools.join("node_modules/.bin").join(program);
        NODE.run(NODE.command(&handler.path).arg(program).args(arguments.split(' ')))
    };
    install_dependencies(handler)?;
    handler.remake(&handler.own("bindings"), &[WIT], || {
        run("jco", "guest-types .berth/wit --name handler --out-dir .berth/bindings")
    })?;
    if handler.path.join("tsconfig.json").exists() {
        run("tsc", "--noEmit")?;
    }

    let entry = if handler.path.join("handler.ts").exists() { "handler.ts" } else { "handler.js" };
    let mut bundle = NODE.command(&handler.path);
    bundle.arg(".berth/sdk/typescript/bundle.mjs").arg(&tools).args([entry, ".berth/bundle.js"]);
    NODE.run(&mut bundle)?;
    let (bundle, output) = (fs::read_to_string(handler.own("bundle.js"))?, handler.own("out.wasm"));
    handler.remake(&output, &[&bundle, WIT, PACKAGES[0]], || {
        run("jco", "componentize .berth/bundle.js --wit .berth/wit --disable fetch-event --out .berth/out.wasm")
    })?;
    Ok(fs::read(output)?)
}

fn install_dependencies(handler: &HandlerFolder) -> Result<()> {
    let [manifest, lock] = ["package.json", "package-lock.json"]
        .map(|file| fs::read_to_string(handler.path.join(file)).unwrap_or_default());
    if !manifest.to_lowercase().contains("dependencies\"") {
        return Ok(());
    }
    handler.remake(&handler.path.join("node_modules"), &[manifest, lock], || {
        NPM.run(NPM.command(&handler.path).args(INSTALL))
    })
}
