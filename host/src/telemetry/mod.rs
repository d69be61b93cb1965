//! What berth tells of itself while it runs.

mod logs;

pub use logs::{Style, init, quote, write_last_error};
