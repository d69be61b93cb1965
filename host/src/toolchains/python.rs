//! Python: componentize-py imports the handler, and takes a snapshot of the interpreter.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};

use super::files::{self, WIT};
use super::tool::{self, Tool};
use super::{HandlerFolder, Language, OWN};

const PYTHON: Tool =
    Tool { program: "python3", advice: "get it, with pip, from https://python.org/downloads" };
const COMPONENTIZE: &str = "componentize-py==0.25.1";
/// A component has no system's time zones.
const ZONES: &str = "tzdata";
/// For the interpreter that is in the component. Native code for this machine would not load there.
const FOR_COMPONENT: [&str; 3] =
    ["--python-version=3.14", "--platform=wasi_0_0_0_wasm32", "--only-binary=:all:"];
const REQUIREMENTS: &str = "requirements.txt";

pub fn build(handler: &HandlerFolder) -> Result<Vec<u8>> {
    let tools = tool::fetched(&[COMPONENTIZE], |folder| pip(folder, ".", &[COMPONENTIZE]))?;
    let componentize = |arguments: &str| {
        let mut command = PYTHON.command(&handler.path);
        command.arg(tools.join("bin/componentize-py")).env("PYTHONPATH", &tools);
        // Otherwise it takes in the packages of this machine.
        command.env("VIRTUAL_ENV", OWN).args(["--quiet", "--wit-path=.berth/wit"]);
        command.env_remove("RUST_BACKTRACE");
        PYTHON.run(command.args(arguments.split(' ')))
    };

    let (packages, bindings) = (handler.own("lib/site-packages"), handler.own("bindings"));
    let requirements = fs::read(handler.path.join(REQUIREMENTS)).ok();
    handler.remake(&packages, requirements.as_slice(), || {
        let _ = fs::remove_dir_all(&packages);
        let own = requirements.iter().flat_map(|_| ["--requirement", REQUIREMENTS]);
        let arguments = Vec::from_iter(FOR_COMPONENT.into_iter().chain([ZONES]).chain(own));
        pip(&handler.path, ".berth/lib/site-packages", &arguments).map_err(|error| {
            let is_native = error.to_string().contains("No matching distribution");
            if is_native {
                error.context("each package needs a wheel of pure Python")
            } else {
                error
            }
        })
    })?;
    // For editors and type checkers.
    handler.remake(&bindings, &[WIT], || {
        let _ = fs::remove_dir_all(&bindings);
        componentize("bindings .berth/bindings")
    })?;

    let mut inputs =
        Vec::from_iter(files::wrapper_texts(Language::Python).chain([COMPONENTIZE]).map(Vec::from));
    for source in handler.sources() {
        let name = source.path().strip_prefix(&handler.path)?.as_os_str().as_encoded_bytes();
        inputs.extend([name.to_vec(), fs::read(source.path())?]);
    }
    let output = handler.own("out.wasm");
    handler.remake(&output, &inputs, || {
        componentize("componentize berth_exports -p .berth/sdk/python -p . -o .berth/out.wasm")
    })?;
    Ok(fs::read(output)?)
}

fn pip(folder: &Path, target: &str, arguments: &[&str]) -> Result<()> {
    let mut pip = PYTHON.command(folder);
    pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--target", target]);
    pip.env("PIP_DISABLE_PIP_VERSION_CHECK", "1").env("PIP_ROOT_USER_ACTION", "ignore");
    match PYTHON.run(pip.args(arguments)) {
        Err(error) if error.to_string().contains("No module named pip") => {
            bail!(
                "pip is not installed: run `python3 -m ensurepip`, or on Debian, `apt install python3-pip`"
            )
        }
        ran => ran,
    }
}
