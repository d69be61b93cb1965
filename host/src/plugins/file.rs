//! One `.wasm` file: noticing that its content changed, and keeping its last good version.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::config::Identity;
use crate::wasm::{Handler, MayPass, Runtime};

const MAX_FILE_BYTES: u64 = 512 << 20;
const RETRY_DELAY: Duration = Duration::from_secs(10);

/// A handler, and the topics that its subscriptions come on.
pub struct Plugin {
    pub handler: Handler,
    pub topics: BTreeSet<String>,
}

#[derive(Default)]
pub struct PluginFile {
    pub last_good: Option<Arc<Plugin>>,
    /// Why the present content does not load.
    pub error: Option<String>,
    retry_at: Option<Instant>,
    digest: Option<String>,
    stamp: Option<Stamp>,
    /// Two writes can share a timestamp, so a stamp stands for the content only after two scans agreed.
    stamp_is_trusted: bool,
}

/// The file's bytes and their digest, if they are new.
pub type Reading = Result<Option<(Vec<u8>, String)>>;
/// Device, inode, size and change time, of what a symlink leads to.
type Stamp = (u64, u64, u64, i64, i64);

impl PluginFile {
    /// It blocks.
    pub fn read(&mut self, path: &Path) -> Reading {
        if self.retry_at.take_if(|due| *due <= Instant::now()).is_some() {
            self.forget_content();
        }
        self.read_if_changed(path)
    }

    /// Returns whether the plan must be made anew.
    pub async fn refresh(
        &mut self,
        reading: Reading,
        runtime: &Runtime,
        context: &Arc<Identity>,
    ) -> bool {
        let loaded = match reading {
            Ok(None) => return false,
            Ok(Some((bytes, digest))) => load(bytes, digest, runtime, context).await,
            Err(error) => {
                self.forget_content();
                let error = Some(format!("{error:#}"));
                return std::mem::replace(&mut self.error, error.clone()) != error;
            }
        };
        let may_pass = loaded.as_ref().is_err_and(|error| error.is::<MayPass>());
        self.retry_at = may_pass.then(|| Instant::now() + RETRY_DELAY);
        let error = loaded.as_ref().err().map(|error| format!("{error:#}"));
        // A new plan lifts halts, which a try that changes nothing must not.
        let failed_again = may_pass && error == self.error;
        self.error = error;
        self.last_good = loaded.map(Arc::new).ok().or(self.last_good.take());
        !failed_again
    }

    /// The next refresh loads it again, whatever it holds.
    pub fn forget_content(&mut self) {
        (self.digest, self.stamp, self.stamp_is_trusted) = (None, None, false);
    }

    fn read_if_changed(&mut self, path: &Path) -> Reading {
        let metadata = path.metadata().context("it cannot be read")?;
        ensure!(metadata.is_file(), "it is not a file");
        ensure!(metadata.len() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
        let stamp = (
            metadata.dev(),
            metadata.ino(),
            metadata.len(),
            metadata.ctime(),
            metadata.ctime_nsec(),
        );
        let same_stamp = self.stamp.replace(stamp) == Some(stamp);
        if same_stamp && self.stamp_is_trusted {
            return Ok(None);
        }
        let bytes = std::fs::read(path).context("it cannot be read")?;
        let digest = format!("sha256:{}", hex::encode(Sha256::digest(&bytes)));
        let same_content = self.digest.replace(digest.clone()).as_ref() == Some(&digest);
        self.stamp_is_trusted = same_stamp && same_content;
        Ok((!same_content).then_some((bytes, digest)))
    }
}

async fn load(
    bytes: Vec<u8>,
    digest: String,
    runtime: &Runtime,
    context: &Arc<Identity>,
) -> Result<Plugin> {
    let handler = runtime.load(bytes, digest, context).await?;
    let mut topics = BTreeSet::new();
    for subscription in &handler.subscriptions {
        topics.extend(
            context
                .routes
                .topics(subscription)
                .with_context(|| format!("it subscribes to `{subscription}`"))?,
        );
    }
    Ok(Plugin { handler, topics })
}
