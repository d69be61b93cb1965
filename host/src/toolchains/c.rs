//! C, with `zig cc`, which brings clang and a libc for WASI in one download.

use std::path::Path;

use anyhow::Result;
use wit_bindgen_core::Files;

use super::tool::Tool;
use super::{HandlerFolder, component, files};

const ADVICE: &str = "it compiles C for WASI; run `pip install ziglang`, or get it from https://ziglang.org/download";
const ZIG: Tool = Tool { program: "zig", advice: ADVICE };
const ZIG_OF_PIP: Tool = Tool { program: "python-zig", advice: ADVICE };
/// As clangd reads it: one on each line.
const FLAGS: &str = "compile_flags.txt";

pub fn build(handler: &HandlerFolder) -> Result<Vec<u8>> {
    write_bindings(&handler.own("bindings"))?;
    let is_installed = |zig: &Tool| zig.command(&handler.path).arg("version").output().is_ok();
    let zig = [ZIG, ZIG_OF_PIP].into_iter().find(is_installed).unwrap_or(ZIG);

    let mut cc = zig.command(&handler.path);
    cc.args([
        "cc",
        "--target=wasm32-wasi",
        "-mexec-model=reactor",
        "-std=gnu23",
        "-O2",
        "-UNDEBUG",
    ]);
    cc.args(["-D_GNU_SOURCE", "-I.berth/sdk/c", "-I.berth/bindings", "-o", ".berth/core.wasm"]);
    if handler.path.join(FLAGS).exists() {
        let flags = std::fs::read_to_string(handler.path.join(FLAGS))?;
        let lines = flags.trim_start_matches('\u{feff}').lines().map(str::trim);
        cc.args(lines.filter(|flag| !flag.is_empty()));
    }
    let wrapper = crate::plugins::visible_entries(&handler.own("sdk/c"))?;
    let sources = handler.sources().map(|entry| entry.into_path()).chain(wrapper);
    for source in sources.filter(|path| path.extension().is_some_and(|it| it == "c")) {
        cc.arg(Path::new(".").join(source.strip_prefix(&handler.path)?));
    }
    zig.run(cc.args([".berth/bindings/handler.c", ".berth/bindings/handler_component_type.o"]))?;
    component::wrap(std::fs::read(handler.own("core.wasm"))?)
}

fn write_bindings(folder: &Path) -> Result<()> {
    let (mut resolve, world) = component::world()?;
    let mut generated = Files::default();
    wit_bindgen_c::Opts::default().build().generate(&mut resolve, world, &mut generated)?;
    generated.iter().try_for_each(|(name, content)| files::write(&folder.join(name), content))
}
