//! The settings of a running host, following edits to their file.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::block_in_place;
use tracing::{error, warn};

use crate::config::{Settings, Source};

/// Half of a TOML file is often valid TOML, so an edit counts once it has stood for this long.
const QUIET: Duration = Duration::from_millis(300);

pub struct LiveSettings {
    pub current: Arc<Settings>,
    /// Why the file as it stands is not in force.
    pub fault: Option<String>,
    source: Source,
    text: String,
}

impl LiveSettings {
    pub fn load(source: Source) -> Result<Self> {
        let text = source.read()?;
        Ok(Self { current: Arc::new(source.parse(&text)?), fault: None, source, text })
    }

    pub(super) async fn refresh(&mut self) {
        // A file that is empty or gone is being replaced.
        let read =
            || block_in_place(|| self.source.read()).ok().filter(|text| !text.trim().is_empty());
        let Some(text) = read().filter(|text| *text != self.text) else { return };
        tokio::time::sleep(QUIET).await;
        if read().as_ref() != Some(&text) {
            return;
        }
        self.fault = match block_in_place(|| self.source.parse(&text)) {
            Ok(edited) => {
                let (settings, sections) = self.current.with_live_edits(edited);
                self.current = Arc::new(settings);
                let fault = (!sections.is_empty())
                    .then(|| format!("edits to `{}` need a restart", sections.join("`, `")));
                fault.inspect(|fault| warn!("{fault}"))
            }
            Err(error) => {
                error!(
                    cause = error.to_string(),
                    "the edited settings are refused; the earlier ones stay in force"
                );
                Some(error.to_string())
            }
        };
        self.text = text;
    }
}
