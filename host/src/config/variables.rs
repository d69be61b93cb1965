//! `${NAME}` in the settings' strings.

use toml::de::{DeTable, DeValue};

use super::did_you_mean;

pub fn drop_unset(table: &mut DeTable<'_>) {
    fn stays(value: &mut DeValue<'_>) -> bool {
        match value {
            DeValue::String(text) => return expand(text).is_ok(),
            DeValue::Array(items) => {
                let all = items.iter().cloned();
                *items = all.filter_map(|mut item| stays(item.get_mut()).then_some(item)).collect();
            }
            DeValue::Table(table) => drop_unset(table),
            _ => {}
        }
        true
    }
    let all = std::mem::take(table).into_iter();
    table.extend(all.filter_map(|(key, mut value)| stays(value.get_mut()).then_some((key, value))));
}

/// Replaces `${NAME}` with the variable, and `$${` with `${`. A lone `$` stays, as passwords have them.
pub fn expand(text: &str) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let variable = after.split_once('}').filter(|(name, _)| is_name(name));
        let (name, after) =
            variable.ok_or("a variable is written ${NAME}; for the text itself, write $${")?;
        expanded.push_str(&std::env::var(name).map_err(|_| {
            let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
            let alike =
                names.filter(|other| strsim::jaro_winkler(name, &other.to_uppercase()) > 0.85);
            format!("the environment variable `{name}` is not set{}", did_you_mean(name, alike))
        })?);
        rest = after;
    }
    Ok(expanded + rest)
}
