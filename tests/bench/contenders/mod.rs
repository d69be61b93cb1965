//! berth, its peers, and the limits: programs that do only a part of the work.

pub mod berth;
pub mod debezium;
pub mod native;
pub mod spring;
pub mod sql_only;

/// For a group or a connector that no earlier run has used.
fn fresh_name() -> String {
    format!("run{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_micros())
}

/// A JVM lives through a whole table, and so stays warm. Its peak of memory counts from now on.
fn watch(jvm: &xtask::process::Running) -> u32 {
    crate::measure::forget_peak(jvm.0.id());
    jvm.0.id()
}
