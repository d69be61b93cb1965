//! A context's `migrations/` folder.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use super::{Problem, visible_entries};
use crate::store::{Dialect, Migration};

/// In order. A file named for a database, such as `001_x.sqlite.sql`, is for that one alone.
pub fn read(folder: &Path, dialect: Dialect) -> Result<Vec<Migration>, Problem> {
    let paths = match visible_entries(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listed => listed
            .map_err(|error| Problem::new(folder, format!("it cannot be read: {error}"), true))?,
    };
    let other = if dialect == Dialect::Postgres { Dialect::Sqlite } else { Dialect::Postgres };
    let mut migrations = BTreeMap::new();
    for path in paths {
        let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if file
            .to_lowercase()
            .strip_suffix(".sql")
            .is_none_or(|stem| stem.ends_with(&format!(".{}", other.name())))
        {
            continue;
        }
        let problem = |cause: String| Problem::new(&path, cause, true);
        let number =
            file.split(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok());
        let number = number.ok_or_else(|| {
            problem("a migration's name starts with its number, as in 001_invoices.sql".to_owned())
        })?;
        let text = std::fs::read_to_string(&path)
            .map_err(|error| problem(format!("it cannot be read: {error}")))?;
        let script = text.trim_start_matches('\u{feff}').to_owned();
        if script.contains('\r') && !script.contains('\n') {
            // SQLite would take it all for one comment.
            return Err(problem("its lines end in CR alone; save it with LF or CRLF".to_owned()));
        }
        if script.trim().is_empty() {
            return Err(problem("it is empty".to_owned()));
        }
        if let Some(twin) = migrations.insert(number, Migration { number, file, script }) {
            return Err(problem(format!("it has the same number as {}", twin.file)));
        }
    }
    Ok(migrations.into_values().collect())
}
