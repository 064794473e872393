//! The kinds of value that a setting can have.

use std::fmt;

/// The values that an experiment file or `--set` may give for a key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Switch,
    Whole {
        min: u32,
        max: u32,
    },
    Number {
        min: f64,
        max: f64,
    },
    /// Seconds, or text such as "1m 30s".
    Duration {
        min: f64,
        max: f64,
    },
    /// It is written with its sign, since 0.02 could be a share or a percentage.
    Percent {
        min: f64,
        max: f64,
    },
    OneOf(&'static [&'static str]),
    /// A number, or one word that says what no number can.
    NumberOr {
        min: f64,
        max: f64,
        word: &'static str,
    },
    /// Whatever the host's setting takes, on one line.
    Any,
    /// Whatever the host's setting takes, without spaces or quotes.
    Word,
    /// Text that is safe as a file name.
    Name,
    BootParameters,
}

/// How a column's cells are read from a CSV. It allows more than [`Kind`] does, since the rows may come from
/// another tool or from a paper.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CellKind {
    Whole {
        min: u32,
        max: u32,
    },
    /// A number, with or without its column's unit.
    Number,
    /// One of these names in any letter case, and nothing else.
    OneOf(&'static [&'static str]),
    /// Any name. It is put in lower case, as iommu-lab's own are.
    LowerCase,
    /// Text, even where it looks like a number.
    Text,
    /// It goes to a host as it is written, so `on` is not `true`, and `010` is not 10.
    AsWritten,
    /// A switch, a number or text: whichever it looks like.
    Inferred,
}

impl Kind {
    /// Returns how a CSV's cells are read for a factor of this kind, unless its entry says otherwise.
    pub(super) const fn cell(self) -> CellKind {
        match self {
            Self::Whole { min, .. } => CellKind::Whole { min, max: u32::MAX },
            Self::Number { .. } | Self::Duration { .. } | Self::Percent { .. } => CellKind::Number,
            Self::OneOf(_) => CellKind::LowerCase,
            Self::Name | Self::BootParameters => CellKind::Text,
            Self::Any | Self::Word => CellKind::AsWritten,
            Self::Switch | Self::NumberOr { .. } => CellKind::Inferred,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch => write!(f, "true or false"),
            Self::Whole { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Number { min, max } => write!(f, "a number from {min} to {max}"),
            Self::Duration { min, max } => {
                write!(f, "a time such as \"60s\" or \"1m\", from {min} to {max} seconds")
            }
            Self::Percent { min, max } => {
                write!(f, "a percentage with its sign, from \"{min}%\" to \"{max}%\"")
            }
            Self::OneOf(names) => write!(f, "{}", names.join(", ")),
            Self::NumberOr { min, max, word } => write!(f, "{word}, or a number from {min} to {max}"),
            Self::Any => write!(f, "a number, or a line of text"),
            Self::Word => write!(f, "a number, or a word of letters, digits and . _ + - , : /"),
            Self::Name => write!(f, "a name of letters, digits and . _ + -"),
            Self::BootParameters => write!(f, "text"),
        }
    }
}
