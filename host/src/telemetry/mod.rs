//! What berth tells of itself while it runs.

mod durations;
mod logs;
pub mod metrics;
pub mod traces;

pub use durations::Durations;
pub use logs::{Style, init, quote, takes_colour, write_last_error};
