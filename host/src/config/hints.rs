//! Wording for mistakes in what users type.

/// `; did you mean …?` with the nearest candidate, or nothing where none is near.
pub fn did_you_mean<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let likeness = |candidate: &S| {
        strsim::jaro_winkler(&name.to_lowercase(), &candidate.as_ref().to_lowercase())
    };
    let nearest = candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest
        .filter(|nearest| likeness(nearest) > 0.7)
        .map_or(String::new(), |nearest| format!("; did you mean `{}`?", nearest.as_ref()))
}

/// serde's message with the nearest valid name added, and without the value, which may be a secret.
pub fn explain_serde(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let quoted = found.split('`').nth(1).unwrap_or_default();
    let nearest = || did_you_mean(quoted, expected.split('`').skip(1).step_by(2));
    if found.starts_with("unknown field") {
        let hint = Some(nearest())
            .filter(|hint| !hint.is_empty())
            .unwrap_or(format!("; expected {expected}"));
        format!("unknown key `{}`{hint}", quoted.escape_debug())
    } else if found.starts_with("unknown variant") {
        format!("expected {expected}{}", nearest())
    } else if found.starts_with("invalid type") || found.starts_with("invalid value") {
        let plain = match expected {
            "u16" | "u32" | "i64" => "a whole number",
            "a sequence" => "a list",
            table if table == "a map" || table.starts_with("struct ") => "a table",
            other => other,
        };
        format!("expected {plain}")
    } else {
        message.to_owned()
    }
}

/// The same for JSON, without the place that serde_json appends.
pub fn explain_json(error: &serde_json::Error) -> String {
    let text = error.to_string();
    explain_serde(text.rsplit_once(" at line ").map_or(&text, |(cause, _)| cause))
}
