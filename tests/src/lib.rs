//! What the guarantee tests and the benchmark share: a project folder, the real binary, real Kafka.

pub mod database;
pub mod debezium;
pub mod host;
pub mod jvm;
pub mod kafka;
pub mod otlp;
pub mod peer;
pub mod proxy;
pub mod site;
pub mod web;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(90);

static OVERRIDES: OnceLock<HashMap<&str, String>> = OnceLock::new();

/// For a program that starts servers of its own.
pub fn override_xtask(variables: impl IntoIterator<Item = (&'static str, String)>) {
    OVERRIDES.set(HashMap::from_iter(variables)).unwrap();
}

pub fn from_xtask(name: &str) -> String {
    let own = OVERRIDES.get().and_then(|variables| variables.get(name).cloned());
    own.or_else(|| std::env::var(name).ok())
        .unwrap_or_else(|| panic!("{name} is not set: run this with `cargo xtask`"))
}

pub fn binary(name: &str) -> PathBuf {
    PathBuf::from(from_xtask("BERTH_TEST_BINARIES")).join(name)
}

pub fn guest(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/{name}.wasm", from_xtask("BERTH_TEST_GUESTS"))).unwrap()
}

pub const LANGUAGES: [&str; 5] = ["rust", "typescript", "python", "go", "c"];

/// The handler that is written once in each language, as `berth build` left it.
pub fn language_guest(language: &str) -> Vec<u8> {
    language_file(&format!("{language}.wasm"))
}

/// A file of `tests/guests/languages`.
pub fn language_file(path: &str) -> Vec<u8> {
    std::fs::read(format!("{}/{path}", from_xtask("BERTH_TEST_LANGUAGES"))).unwrap()
}

/// The same component with another digest: an empty custom section of this name follows it.
pub fn with_section(component: &[u8], name: &str) -> Vec<u8> {
    [component, &[0, name.len() as u8 + 1, name.len() as u8], name.as_bytes()].concat()
}

/// Waits until `look` finds something.
#[track_caller]
pub fn find<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    find(what, || holds().then_some(()));
}
