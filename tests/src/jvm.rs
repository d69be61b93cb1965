//! A peer's Java process.

use std::path::PathBuf;
use std::process::Command;

/// The `java` of JAVA_HOME, if that is set, on the classes that xtask has fetched and built.
pub fn command(peers: &[&str], heap: &str, class: &str) -> Command {
    let home = std::env::var_os("JAVA_HOME").map(|home| PathBuf::from(home).join("bin"));
    let mut java = Command::new(home.unwrap_or_default().join("java"));
    let folders = peers.iter().map(|it| crate::from_xtask(&format!("BERTH_TEST_{it}")));
    let classes = Vec::from_iter(folders.map(|folder| format!("{folder}:{folder}/*")));
    java.args(["-XX:+UseParallelGC", &format!("-Xmx{heap}"), "-Djava.net.preferIPv4Stack=true"]);
    java.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]);
    java.args(["-cp", &classes.join(":"), class]);
    java
}
