//! A TOML file whose every key and value remembers its place, so that errors can point at the line.

use std::cell::Cell;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use iommu_lab_types::catalogue::Kind;
use iommu_lab_types::{Value, parse_grouped};
use itertools::Itertools;
use miette::NamedSource;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::base::diagnostic::{ConfigError, Diagnostic};
use crate::base::text_file;
use crate::factor;

const LIMIT_MIB: u64 = 1;
/// An error names a longer line by its number, and does not print it.
const MAX_PRINTED_LINE: usize = 500;

pub struct Document {
    name: String,
    text: String,
    /// How many values its factors have given so far.
    values: Cell<usize>,
}

/// A key with its value.
#[derive(Clone)]
pub struct Entry<'a> {
    document: &'a Document,
    pub key: String,
    key_span: Range<usize>,
    value: Spanned<DeValue<'a>>,
}

impl Document {
    pub fn new(name: impl ToString, text: impl Into<String>) -> Self {
        Self { name: name.to_string(), text: text.into(), values: Cell::new(0) }
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::new(path.display(), text_file::read(path, LIMIT_MIB)?))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the entries at the top of the file, with their keys in lower case.
    pub fn entries(&self) -> Result<Vec<Entry<'_>>> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let cure = self.syntax_cure(error.span().unwrap_or_default());
            self.error_at(error.span(), Diagnostic::new(format!("not valid TOML: {}", error.message()), cure))
        })?;
        in_lower_case(self.entries_of(table.into_inner()))
    }

    /// Returns advice for the usual causes of a syntax error, or nothing where it would be a guess.
    fn syntax_cure(&self, place: Range<usize>) -> &'static str {
        let (before, rest) = self.text.split_at_checked(place.start).unwrap_or_default();
        let head = before.rsplit('\n').next().unwrap_or_default();
        let line = [head, rest.lines().next().unwrap_or_default()].concat();
        let is_in_a_value = head.contains('=');
        let is_at_a_comma = rest.starts_with(',');
        let value = line.split_once('=').and_then(|(_, value)| value.split('#').next()).unwrap_or_default();
        let has_thousands =
            value.split(", ").any(|item| parse_grouped(item.trim_matches([' ', '[', ']'])).is_some());
        match self.text.get(place) {
            _ if self.text.contains('\0') => "save the file as UTF-8, or as UTF-16 with a byte-order mark",
            Some(text) if text.contains(['“', '”', '‘', '’']) => "use straight quotes: \"",
            _ if line.contains('\u{a0}') => "replace the no-break space with a plain one",
            _ if is_in_a_value && has_thousands => {
                "write thousands as 1500 or 1_500, decimals with a point, and a list in [brackets]"
            }
            _ if is_in_a_value && is_at_a_comma => "write decimals with a point, and a list in [brackets]",
            _ if is_in_a_value => "",
            _ => "a line is `key = value`, a [section], or a comment that begins with #",
        }
    }

    fn entries_of<'a>(&'a self, table: DeTable<'a>) -> Vec<Entry<'a>> {
        let entry = |(key, value): (Spanned<_>, _)| Entry {
            document: self,
            key_span: key.span(),
            key: String::from(key.into_inner()),
            value,
        };
        table.into_iter().map(entry).collect()
    }

    /// Returns an error that names this file, and the line of `place`, which is a range of bytes.
    pub fn error_at(&self, place: Option<Range<usize>>, diagnostic: Diagnostic) -> anyhow::Error {
        let line = place
            .as_ref()
            .map(|place| 1 + self.text.bytes().take(place.start).filter(|byte| *byte == b'\n').count());
        let is_printable = line.is_some_and(|line| {
            self.text.lines().skip(line.saturating_sub(2)).take(3).all(|text| text.len() <= MAX_PRINTED_LINE)
        });
        let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
        let problem: String = diagnostic.problem.chars().take(MAX_PRINTED_LINE).collect();
        anyhow::Error::new(ConfigError {
            message: format!("{}{line}: {problem}", self.name),
            cure: Some(diagnostic.cure).filter(|cure| !cure.is_empty()),
            file: NamedSource::new(&self.name, self.text.clone()),
            place: place.filter(|place| is_printable && place.len() <= MAX_PRINTED_LINE).map(Into::into),
        })
    }
}

fn in_lower_case(mut entries: Vec<Entry<'_>>) -> Result<Vec<Entry<'_>>> {
    entries.iter_mut().for_each(|entry| entry.key.make_ascii_lowercase());
    if let Some(entry) = entries.iter().duplicates_by(|entry| &entry.key).next() {
        let problem = format!("`{}` is given twice", entry.key);
        return Err(entry.bad_key(Diagnostic::new(problem, "letter case does not count; keep one")));
    }
    Ok(entries)
}

impl<'a> Entry<'a> {
    /// Returns an error that points at the key.
    pub fn bad_key(&self, diagnostic: Diagnostic) -> anyhow::Error {
        self.document.error_at(Some(self.key_span.clone()), diagnostic)
    }

    /// Returns an error that points at the value.
    pub fn bad_value(&self, diagnostic: Diagnostic) -> anyhow::Error {
        self.document.error_at(Some(self.value.span()), diagnostic)
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn is_list(&self) -> bool {
        self.value.get_ref().is_array()
    }

    /// Adds to the file's total of values, and returns the new total.
    pub fn count_values(&self, more: usize) -> usize {
        self.document.values.update(|so_far| so_far + more);
        self.document.values.get()
    }

    /// Returns a section's entries, with their keys in lower case.
    pub fn table(&self) -> Result<Vec<Entry<'a>>> {
        in_lower_case(self.table_as_written()?)
    }

    /// The same without changing the keys, for those that are the user's or a host's own names.
    pub fn table_as_written(&self) -> Result<Vec<Entry<'a>>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| {
            self.bad_key(Diagnostic::new(
                format!("`{}` must be a section", self.key),
                format!("write [{}] on a line of its own", self.key),
            ))
        })?;
        Ok(self.document.entries_of(table.clone()))
    }

    /// Returns the items of a list, each under the list's key. Anything else is a list of one.
    pub fn items(&self) -> Vec<Entry<'a>> {
        let item = |value: &Spanned<DeValue<'a>>| Entry {
            key: self.key.clone(),
            key_span: self.key_span.clone(),
            value: value.clone(),
            ..*self
        };
        self.value
            .get_ref()
            .as_array()
            .map_or_else(|| vec![item(&self.value)], |items| items.iter().map(item).collect())
    }

    /// Returns the value in its canonical form, if it is of this kind.
    pub fn accept(&self, kind: Kind) -> Result<Value> {
        let scalar = match self.value.get_ref() {
            DeValue::String(text) => Some(Value::text(text)),
            DeValue::Boolean(on) => Some(Value::Bool(*on)),
            DeValue::Integer(number) => {
                i64::from_str_radix(number.as_str(), number.radix()).ok().map(Value::Int)
            }
            DeValue::Float(number) => number.as_str().parse().ok().map(Value::Float),
            _ => None,
        };
        let wrong_type = || {
            Diagnostic::new(
                format!("`{}` cannot be this {}", self.key, self.value.get_ref().type_str()),
                format!("expected {kind}"),
            )
        };
        scalar
            .ok_or_else(wrong_type)
            .and_then(|scalar| factor::accept(kind, &self.key, &scalar))
            .map_err(|diagnostic| self.bad_value(diagnostic))
    }

    pub fn text(&self) -> Result<String> {
        let (problem, cure) = match self.value.get_ref().as_str() {
            Some(text) if !text.contains('\0') => return Ok(text.into()),
            Some(_) => ("holds a NUL character", "remove it"),
            None => ("must be text", "put it in double quotes"),
        };
        Err(self.bad_value(Diagnostic::new(format!("`{}` {problem}", self.key), cure)))
    }
}
