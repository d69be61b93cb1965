//! Go, with its own compiler.

use anyhow::Result;

use super::tool::Tool;
use super::{HandlerFolder, component};

const GO: Tool = Tool { program: "go", advice: "get Go 1.27 or later from https://go.dev/dl" };

pub fn build(handler: &HandlerFolder) -> Result<Vec<u8>> {
    let mut go = GO.command(&handler.path);
    go.env("GOOS", "wasip1").env("GOARCH", "wasm");
    go.args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false"]);
    // There are no files to read time zones from, and the wrapper calls into Go's runtime.
    go.args(["-tags=timetzdata", "-ldflags=-checklinkname=0", "-o=.berth/core.wasm"]);
    GO.run(&mut go)?;
    component::wrap(std::fs::read(handler.own("core.wasm"))?)
}
