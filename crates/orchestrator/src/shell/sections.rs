//! A script's output, in the parts that it named with `section NAME`.
//!
//! On the wire a heading begins with a word that is new for each connection, so no tool prints one.
//! Everywhere else, the raw files included, it is `@@ NAME`. If the text below it has lines that look
//! like headings, it is `@@ NAME +COUNT`, and that many of them belong to the text.

use std::collections::HashMap;

const HEADING: &str = "\n@@ ";

pub struct Sections<'a>(HashMap<&'a str, &'a str>);

impl<'a> Sections<'a> {
    pub fn of(output: &'a str) -> Self {
        let mut sections = HashMap::new();
        // A raw file may begin with a heading.
        let mut next = output.strip_prefix("@@ ").or_else(|| Some(output.split_once(HEADING)?.1));
        while let Some(rest) = next {
            let heading = rest.split('\n').next().unwrap_or_default();
            let (name, lookalikes) = split_count(heading).unwrap_or((heading, 0));
            let below = &rest[heading.len()..];
            let end = below.match_indices(HEADING).nth(lookalikes).map(|(at, _)| at);
            let text = &below[..end.unwrap_or(below.len())];
            sections.insert(name, text.strip_prefix('\n').unwrap_or(text));
            next = end.map(|end| &below[end + HEADING.len()..]);
        }
        Self(sections)
    }

    /// Writes one section so that `of` gives its text back, whatever that holds.
    pub fn write(name: &str, text: &str) -> String {
        let body = format!("\n{text}");
        let lookalikes = body.matches(HEADING).count();
        if lookalikes == 0 && split_count(name).is_none() {
            format!("{HEADING}{name}{body}")
        } else {
            format!("{HEADING}{name} +{lookalikes}{body}")
        }
    }

    /// Returns a section exactly as it was printed. One that is absent is empty.
    pub fn raw(&self, name: &str) -> &'a str {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> &'a str {
        self.raw(name).trim()
    }

    pub fn words(&self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.raw(name).split_whitespace()
    }
}

fn split_count(heading: &str) -> Option<(&str, usize)> {
    let (name, count) = heading.rsplit_once(" +")?;
    Some((name, count.parse().ok()?))
}

/// Rewrites the headings that begin with `wire_word` in the form that `Sections` reads.
/// The output of a script that has no sections stays as it is.
pub(super) fn from_wire(output: &str, wire_word: &str) -> String {
    let wire_heading = format!("\n{wire_word} ");
    let Some((opening, rest)) = output.split_once(&wire_heading) else { return output.to_owned() };
    let mut rewritten = if opening.contains("@@ ") { Sections::write("", opening) } else { opening.into() };
    for section in rest.split(&wire_heading) {
        let (name, text) = section.split_once('\n').unwrap_or((section, ""));
        rewritten += &Sections::write(name, text);
    }
    rewritten
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEXT: &str = "(\n|@@ |@|a|b| \\+1|é){0,12}";

    proptest! {
        #![proptest_config(crate::base::testing::seeded())]

        #[test]
        fn no_text_passes_for_a_heading(opening in TEXT, first in TEXT, second in TEXT) {
            let output = from_wire(&format!("{opening}\nword a\n{first}\nword b +1\n{second}"), "word");
            let sections = Sections::of(&output);
            prop_assert_eq!([sections.raw("a"), sections.raw("b +1"), sections.raw("b")], [&first, &second, ""]);
        }
    }

    #[test]
    fn usual_output_has_plain_headings_and_a_file_may_begin_with_one() {
        assert_eq!(from_wire("\nword a\n1\n\nword b\n", "word"), "\n@@ a\n1\n\n@@ b\n");
        assert_eq!(from_wire("@@ no sections\n", "word"), "@@ no sections\n");
        let file = Sections::of("@@ kernel\n6.1.0\n\n@@ cmdline\nro\n");
        assert_eq!([file.get("kernel"), file.get("cmdline")], ["6.1.0", "ro"]);
    }
}
