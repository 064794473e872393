//! The text files of one trial, held in memory.

use std::ops::Deref;

use indexmap::IndexMap;

/// A trial's files by name. An empty file is not written to disk, so it means the same as an absent one.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RawFiles(IndexMap<String, String>);

impl RawFiles {
    /// Returns the text of a file, which is empty if there is no such file.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        !self.text(name).is_empty()
    }

    pub fn insert(&mut self, name: String, text: String) {
        self.0.insert(name, text);
    }

    pub fn append(&mut self, name: String, text: &str) {
        self.0.entry(name).or_default().push_str(text);
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

impl Deref for RawFiles {
    type Target = IndexMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
