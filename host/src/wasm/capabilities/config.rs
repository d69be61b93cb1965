//! `config`: the settings and secrets that the operator gave the context.

use crate::wasm::bindings::berth::handler::config::Host;
use crate::wasm::guest::Guest;

impl Host for Guest {
    fn get(&mut self, name: String) -> Option<String> {
        self.context.settings.config(&name).map(str::to_owned)
    }
}
