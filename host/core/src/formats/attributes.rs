//! The fields of a format that the envelope has no place for. All are text.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde_json::value::RawValue;

use super::{Unfit, json};

/// Before the name of an entry in a record's headers, or in Wow's header map.
pub(super) const HEADER: &str = "header.";

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Fields(pub BTreeMap<String, String>);

impl Fields {
    /// A member that is not a string counts as its JSON, and a null one as absent.
    pub fn from_json(object: &str) -> Option<Self> {
        let members = json::members(object).ok()?;
        let present = members.into_iter().filter(|(_, value)| value.get() != "null");
        Some(present.map(|(name, value)| (name, json::plain(value))).collect())
    }

    pub fn to_json(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|_| !self.0.is_empty())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn required(&self, name: &'static str) -> Result<&str, Unfit> {
        self.get(name).filter(|text| !text.is_empty()).ok_or(Unfit::Missing(name))
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Unfit> {
        let parsed = self.get(name).map(str::parse).transpose();
        parsed.map_err(|_| Unfit::field(name, "a whole number"))
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool, Unfit> {
        self.get(name)
            .map_or(Ok(false), str::parse)
            .map_err(|_| Unfit::field(name, "true or false"))
    }

    pub(super) fn json(&self, name: &str) -> Result<Option<&RawValue>, Unfit> {
        let parsed = self.get(name).map(|text| json::embeddable(text.as_bytes())).transpose();
        parsed.map_err(|_| Unfit::field(name, "JSON"))
    }

    pub(super) fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, value)| Some((name.strip_prefix(HEADER)?, &**value)))
    }

    /// A mistyped name would otherwise be dropped unseen.
    pub(super) fn refuse_unknown(&self, is_known: impl Fn(&str) -> bool) -> Result<(), Unfit> {
        let unknown = self.0.keys().find(|name| !is_known(name));
        unknown.map_or(Ok(()), |name| Err(Unfit::UnknownAttribute(name.clone())))
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Fields {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Of one record.
#[derive(Default)]
pub struct Attributes {
    pub(super) shared: Fields,
    pub(super) by_event: Vec<Fields>,
}

impl Attributes {
    pub fn get(&self, position: u32, name: &str) -> Option<&str> {
        let own = self.by_event.get(position as usize).and_then(|fields| fields.get(name));
        own.or(self.shared.get(name))
    }
}

impl From<Fields> for Attributes {
    fn from(shared: Fields) -> Self {
        Self { shared, by_event: Vec::new() }
    }
}
