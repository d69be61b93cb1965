//! Sets of event types, as routes and subscriptions name them.

use std::fmt;
use std::str::FromStr;

/// One event type, or every type that starts with the text before a final `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, serde::Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct TypePattern {
    stem: String,
    open: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not an event type: it must not be empty or hold spaces, and only its end may be `*`"
)]
pub struct InvalidPattern(String);

impl TypePattern {
    pub fn matches(&self, event_type: &str) -> bool {
        if self.open { event_type.starts_with(&self.stem) } else { event_type == self.stem }
    }

    /// Whether every type of `other` is one of these.
    pub fn covers(&self, other: &Self) -> bool {
        (self.open || !other.open) && self.matches(&other.stem)
    }

    /// The one type that this names, unless it ends in `*`.
    pub fn exact(&self) -> Option<&str> {
        (!self.open).then_some(&self.stem)
    }

    /// Without the `*`.
    pub fn stem(&self) -> &str {
        &self.stem
    }

    /// Of two patterns that match a type, the greater is the narrower.
    pub(crate) fn narrowness(&self) -> (usize, bool) {
        (self.stem.len(), !self.open)
    }
}

impl FromStr for TypePattern {
    type Err = InvalidPattern;

    fn from_str(text: &str) -> Result<Self, InvalidPattern> {
        let stem = text.strip_suffix('*').unwrap_or(text);
        if text.is_empty()
            || stem.contains(|c: char| c == '*' || c.is_whitespace() || c.is_control())
        {
            return Err(InvalidPattern(text.to_owned()));
        }
        Ok(Self { stem: stem.to_owned(), open: stem.len() < text.len() })
    }
}

impl fmt::Display for TypePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.stem, if self.open { "*" } else { "" })
    }
}

impl TryFrom<String> for TypePattern {
    type Error = InvalidPattern;

    fn try_from(text: String) -> Result<Self, InvalidPattern> {
        text.parse()
    }
}

impl From<TypePattern> for String {
    fn from(types: TypePattern) -> Self {
        types.to_string()
    }
}
