//! `instance`: a guest's word that it must not be used again.

use crate::wasm::bindings::berth::handler::instance::Host;
use crate::wasm::guest::Guest;

impl Host for Guest {
    fn retire(&mut self) {
        self.is_retired = true;
    }
}
