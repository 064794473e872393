//! A table for people as LaTeX and as Markdown. Whatever a cell holds is set as text, and never read as markup.

use iommu_lab_analysis::DisplayTable;
use itertools::Itertools;

/// A digit of `\footnotesize` in a 10 pt document is 4.25 pt wide, and the gap between two columns is as wide as two.
const TEX_CHARACTERS_PER_INCH: f64 = 16.5;

/// Returns about how many characters a line of [`tex`] can have.
pub(super) fn tex_characters(width_inches: f64) -> usize {
    (width_inches * TEX_CHARACTERS_PER_INCH) as usize
}

/// Returns what goes within a `table`. It needs no package. `note` stands under the last row.
pub(super) fn tex(table: &DisplayTable, note: &str, width_inches: f64) -> String {
    let alignments =
        (0..table.header.len()).map(|column| if table.is_numeric(column) { 'r' } else { 'l' }).join("");
    let line =
        |cells: &Vec<String>| format!("{} \\\\\n", cells.iter().map(|cell| tex_text(cell)).join(" & "));
    format!(
        "\\begin{{minipage}}{{{width_inches:.2}in}}\\centering\\footnotesize\\setlength{{\\tabcolsep}}{{4pt}}\n\
        \\begin{{tabular}}{{@{{}}{alignments}@{{}}}}\n\\hline\n{}\\hline\n{}\\hline\n\\end{{tabular}}\n\
        \\par\\smallskip{{\\scriptsize {}\\par}}\n\\end{{minipage}}\n",
        line(&table.header),
        table.rows.iter().map(line).join(""),
        tex_text(note),
    )
}

fn tex_text(text: &str) -> String {
    let escaped = |letter: char| match letter {
        '#' | '$' | '%' | '&' | '_' | '{' | '}' => format!("\\{letter}"),
        '\\' => "\\textbackslash{}".into(),
        '~' => "\\textasciitilde{}".into(),
        '^' => "\\textasciicircum{}".into(),
        // TeX's text fonts have other signs in the places of these.
        '<' | '>' | '|' => format!("${letter}$"),
        '±' => "$\\pm$".into(),
        'µ' | '\u{3bc}' => "$\\mu$".into(),
        // At the start of a row, these would be read as part of the `\\` before it.
        '[' | '*' => format!("{{{letter}}}"),
        _ if letter.is_control() => " ".into(),
        _ => letter.to_string(),
    };
    text.chars().map(escaped).collect()
}

pub(super) fn markdown(table: &DisplayTable, note: &str) -> String {
    let line =
        |cells: &Vec<String>| format!("| {} |\n", cells.iter().map(|cell| markdown_text(cell)).join(" | "));
    let rule =
        (0..table.header.len()).map(|column| if table.is_numeric(column) { "---:" } else { "---" }).join("|");
    format!(
        "{}|{rule}|\n{}\n{}\n",
        line(&table.header),
        table.rows.iter().map(line).join(""),
        markdown_text(note)
    )
}

fn markdown_text(text: &str) -> String {
    // An underscore within a word starts no emphasis, and names such as `rx_ring` read better without a backslash.
    let is_within_a_word = |at: usize| {
        text[..at].ends_with(char::is_alphanumeric) && text[at + 1..].starts_with(char::is_alphanumeric)
    };
    let escaped = |(at, letter): (usize, char)| match letter {
        '_' if is_within_a_word(at) => letter.to_string(),
        '\\' | '|' | '*' | '_' | '`' | '[' | ']' | '~' | '$' => format!("\\{letter}"),
        '<' => "&lt;".into(),
        '&' => "&amp;".into(),
        _ if letter.is_control() => " ".into(),
        _ => letter.to_string(),
    };
    text.char_indices().map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_stays_text() {
        assert_eq!(tex_text("[a_b] 5% \\input{x}\n<1"), "{[}a\\_b] 5\\% \\textbackslash{}input\\{x\\} $<$1");
        assert_eq!(markdown_text("rx_ring _a_ a|b <i>[x](y)\n"), "rx_ring \\_a\\_ a\\|b &lt;i>\\[x\\](y) ");
    }
}
