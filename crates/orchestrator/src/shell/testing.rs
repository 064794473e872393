//! What tests use to stand in for a script's output.

/// Returns these sections as a host's scripts print them.
pub fn sections(answers: &[(&str, &str)]) -> String {
    answers.iter().map(|(name, text)| format!("\n@@ {name}\n{text}\n")).collect()
}
