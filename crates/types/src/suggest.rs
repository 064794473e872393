//! Hints for misspelt names.

/// Returns the known name nearest to `typed`, if any is near enough to be what was meant.
pub fn did_you_mean<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    // No name is this long, and the time to find a distance grows with the square of the length.
    if typed.len() > 100 {
        return None;
    }
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .map(|name| {
            let by_edits = strsim::normalized_damerau_levenshtein(&typed, name.as_ref());
            let is_prefix = typed.len() >= 3 && name.as_ref().starts_with(&typed);
            (if is_prefix { by_edits.max(0.7) } else { by_edits }, name)
        })
        .filter(|(similarity, _)| *similarity >= 0.6)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_names_are_suggested_and_far_ones_are_not() {
        let known = ["mtu", "flows", "rate_gbps"];
        assert_eq!(did_you_mean("mut", known), Some("mtu"));
        assert_eq!(did_you_mean("FLOW", known), Some("flows"));
        assert_eq!(did_you_mean("rate", known), Some("rate_gbps"));
        assert_eq!(did_you_mean("banana", known), None);
    }
}
