//! The interfaces that a handler imports.

mod config;
mod delivery;
mod ungranted;

impl super::bindings::berth::handler::types::Host for super::guest::Guest {}
