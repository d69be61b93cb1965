//! The keys of `[database]`.

use std::time::Duration;

use serde::Deserialize;

use super::{DatabaseUrl, values};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DatabaseSettings {
    pub url: Option<DatabaseUrl>,
    #[serde(deserialize_with = "values::positive_duration")]
    pub inbox_retention: Duration,
    #[serde(deserialize_with = "values::count::<_, 1024>")]
    pub max_connections: u32,
}

impl Default for DatabaseSettings {
    fn default() -> Self {
        Self {
            url: None,
            inbox_retention: Duration::from_secs(30 * 24 * 3600),
            max_connections: 32,
        }
    }
}
