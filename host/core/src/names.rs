//! The names that berth gives things in Kafka.

const MAX_NAME_BYTES: usize = 249;
const DEAD_SUFFIX: &str = ".dead";
const REPLAY_SUFFIX: &str = ".replay";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidName {
    #[error("{0:?} cannot be a name in Kafka: use only letters, digits, `.`, `_` and `-`")]
    Characters(String),
    #[error("{0:?} is longer than the {MAX_NAME_BYTES} characters that Kafka allows in a name")]
    TooLong(String),
    #[error("{0:?} cannot be a group: names that end in `{REPLAY_SUFFIX}` keep replay's progress")]
    Reserved(String),
}

pub fn check_topic(name: &str) -> Result<(), InvalidName> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if matches!(name, "" | "." | "..") || !name.bytes().all(allowed) {
        Err(InvalidName::Characters(name.to_owned()))
    } else if name.len() > MAX_NAME_BYTES {
        Err(InvalidName::TooLong(name.to_owned()))
    } else {
        Ok(())
    }
}

/// A group's name is part of its dead topics' names, so their rules hold for it too.
pub fn check_group(name: &str) -> Result<(), InvalidName> {
    if name.ends_with(REPLAY_SUFFIX) {
        return Err(InvalidName::Reserved(name.to_owned()));
    }
    check_topic(name)
}

pub fn dead_topic(group: &str, topic: &str) -> String {
    format!("{group}.{topic}{DEAD_SUFFIX}")
}

/// The inverse of [`dead_topic`].
pub fn source_topic<'a>(group: &str, dead_topic: &'a str) -> Option<&'a str> {
    dead_topic.strip_prefix(group)?.strip_prefix('.')?.strip_suffix(DEAD_SUFFIX)
}

/// Only this group reads it. For formats whose other readers would take a replay for news.
pub fn replay_topic(group: &str, topic: &str) -> String {
    format!("{group}.{topic}{REPLAY_SUFFIX}")
}

/// The inverse of [`replay_topic`].
pub fn replayed_topic<'a>(group: &str, replay_topic: &'a str) -> Option<&'a str> {
    replay_topic.strip_suffix(REPLAY_SUFFIX)?.strip_prefix(group)?.strip_prefix('.')
}

pub fn replay_group(group: &str) -> String {
    format!("{group}{REPLAY_SUFFIX}")
}
