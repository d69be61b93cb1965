//! For compilers that know nothing of components: bindings to go in, and a wrapping for what comes out.

use anyhow::{Context, Result};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_bindgen_core::wit_parser::{Resolve, WorldId};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};

use super::files::WIT;

pub fn world() -> Result<(Resolve, WorldId)> {
    let mut resolve = Resolve::new();
    let package = resolve.push_str("handler.wit", WIT)?;
    let world = resolve.select_world(&[package], None)?;
    Ok((resolve, world))
}

/// Of a WASI 0.1 module that follows the world's canonical ABI.
pub fn wrap(mut module: Vec<u8>) -> Result<Vec<u8>> {
    let (resolve, world) = world()?;
    let has_canonical_names = false;
    embed_component_metadata(
        &mut module,
        &resolve,
        world,
        StringEncoding::UTF8,
        has_canonical_names,
    )?;
    let encode = || {
        ComponentEncoder::default()
            .module(&module)?
            .adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?
            .encode()
    };
    encode().context("it compiles, but is no handler; does it use berth's wrapper?")
}
