//! The state of the whole system, for `berth status`, the console and the metrics: the hosts'
//! reports from the databases, and the backlogs from Kafka.

mod backlog;
mod census;
mod context;
mod overview;
mod problems;
mod report;
mod survey;
mod wording;

pub use overview::{Context, Overview, Problem, Standing, Stuck};
pub use report::{ContextReport, HostReport, REPORT_INTERVAL, sightings};
pub use survey::{Surveyor, in_time};
pub use wording::{age, berth_command, grouped, plural};
