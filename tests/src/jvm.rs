//! A peer's Java process.

use std::process::Command;

/// Runs the classes that xtask has fetched and built.
pub fn command(peers: &[&str], heap: &str, class: &str) -> Command {
    let mut java = Command::new("java");
    let folders = peers.iter().map(|it| crate::from_xtask(&format!("BERTH_TEST_{it}")));
    let classes = Vec::from_iter(folders.map(|folder| format!("{folder}:{folder}/*")));
    java.args(["-XX:+UseParallelGC", &format!("-Xmx{heap}"), "-Djava.net.preferIPv4Stack=true"]);
    java.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]);
    java.args(["-cp", &classes.join(":"), class]);
    java
}
