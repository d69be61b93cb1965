//! Says why a file is not a handler, and how to mend it.

use anyhow::{Result, bail};
use wasmtime::component::Component;

const PACKAGE: &str = "berth:handler";
/// Versions that start with this are compatible with `wit/handler.wit`.
const SERIES: &str = "0.1.";

pub fn check_preamble(bytes: &[u8]) -> Result<()> {
    match bytes {
        [] => bail!("it is empty"),
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => bail!(
            "it is a core module, not a component; build for wasm32-wasip2, or wrap it with `wasm-tools component new`"
        ),
        [0, b'a', b's', b'm', ..] => Ok(()),
        _ => bail!("it is not a WebAssembly file"),
    }
}

pub fn check_version(component: &Component) -> Result<()> {
    let engine = component.engine();
    for (import, _) in component.component_type().imports(engine) {
        if let Some((interface, version)) = import.split_once('@')
            && interface.split('/').next() == Some(PACKAGE)
            && !version.starts_with(SERIES)
        {
            bail!(
                "it was built for {PACKAGE}@{version}, and this berth runs {SERIES}x; rebuild it with this berth's handler.wit"
            );
        }
    }
    Ok(())
}

pub fn mismatch(error: wasmtime::Error) -> anyhow::Error {
    anyhow::Error::from(error).context(format!(
        "it does not export the `handler` world of {PACKAGE}@{SERIES}x; rebuild it with handler.wit"
    ))
}
