//! For `berth dev`: builds a handler whenever its source changes. The host then reloads it as any other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use tracing::{error, info};

use super::{HandlerFolder, Selection};

/// File events would also come for all that the compilers write.
const POLL_INTERVAL: Duration = Duration::from_millis(300);

type Times = Vec<(PathBuf, Option<SystemTime>)>;

/// Returns once every handler has been built, so that no context starts without a handler of its own.
pub fn keep_built(plugins: &Path) -> std::io::Result<()> {
    let (plugins, mut seen) = (plugins.to_owned(), BTreeMap::new());
    build_changed(&plugins, &mut seen);
    let watch = move || {
        loop {
            std::thread::sleep(POLL_INTERVAL);
            build_changed(&plugins, &mut seen);
        }
    };
    std::thread::Builder::new().name("rebuild".to_owned()).spawn(watch).map(drop)
}

fn build_changed(plugins: &Path, seen: &mut BTreeMap<PathBuf, Times>) {
    let modified = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    // The host reports a plugins folder that cannot be read.
    for handler in Selection::default().folders(plugins).unwrap_or_default() {
        if handler.language().is_none() {
            continue;
        }
        let times = Times::from_iter(
            handler.sources().map(|it| (it.path().to_owned(), modified(it.path()))),
        );
        if seen.insert(handler.path.clone(), times.clone()) != Some(times) {
            build(&handler);
        }
    }
}

fn build(folder: &HandlerFolder) {
    let (handler, started) = (folder.label(), Instant::now());
    info!(handler, "building");
    match folder.build() {
        Ok(_) => info!(handler, "built in {:.1?}", started.elapsed()),
        Err(error) => {
            error!(handler, error = format!("{error:#}"), "not built, so its .wasm stays as it is")
        }
    }
}
