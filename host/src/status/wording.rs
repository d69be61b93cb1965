//! Numbers, ages and commands, as a person reads them.

use std::fmt::Display;

pub fn plural(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// `1,234,567`
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Its two largest units.
pub fn age(seconds: u64) -> String {
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m {}s", seconds % 60),
        3600..86_400 => format!("{hours}h {}m", minutes % 60),
        _ => format!("{}d {}h", hours / 24, hours % 24),
    }
}

/// A line that is safe to paste into a shell, whatever a folder or a row is called.
pub fn berth_command(subcommand: &str, arguments: &[&str]) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./:".contains(&byte);
    let quoted = |word: &&str| match word.bytes().all(is_plain) {
        true => format!(" {word}"),
        false => format!(" '{}'", word.replace('\'', r"'\''")),
    };
    let end_of_options =
        if arguments.iter().any(|word| word.starts_with('-')) { " --" } else { "" };
    format!("berth {subcommand}{end_of_options}{}", String::from_iter(arguments.iter().map(quoted)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_argument_of_a_suggested_command() {
        assert_eq!(berth_command("skip", &["a", "t/0/7"]), "berth skip a t/0/7");
        assert_eq!(berth_command("resume", &["a'; b"]), r"berth resume 'a'\''; b'");
        assert_eq!(berth_command("outbox discard", &["--all"]), "berth outbox discard -- --all");
    }
}
