//! What the user sees: results on standard output, progress and warnings on standard error.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, Width, presets};
use indicatif::{ProgressBar, ProgressStyle};
use iommu_lab_analysis::DisplayTable;
use miette::{GraphicalReportHandler, GraphicalTheme};
use textwrap::{WordSeparator, WordSplitter};

use crate::base::diagnostic::ConfigError;

const MAX_QUICK_LINES: usize = 8;

/// How much goes to standard error.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Verbosity {
    /// Only warnings, errors, and what must not be missed.
    Quiet,
    #[default]
    Usual,
    /// Also every remote command.
    Verbose,
}

static VERBOSITY: OnceLock<Verbosity> = OnceLock::new();

pub fn set_verbosity(verbosity: Verbosity) {
    VERBOSITY.get_or_init(|| verbosity);
}

pub fn verbosity() -> Verbosity {
    VERBOSITY.get().copied().unwrap_or_default()
}

struct Screen {
    bar: Option<ProgressBar>,
    warned: BTreeSet<String>,
}

fn screen() -> MutexGuard<'static, Screen> {
    static SCREEN: Mutex<Screen> = Mutex::new(Screen { bar: None, warned: BTreeSet::new() });
    SCREEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes control characters, since text from hosts and files must not steer the terminal.
pub fn printable(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}

/// Writes a result. A reader that has gone, as `head` does, is no error.
pub fn result(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", printable(text)) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the output")
        }
        _ => Ok(()),
    }
}

/// Writes progress to standard error, unless `--quiet` was given.
pub fn note(text: impl Display) {
    if verbosity() != Verbosity::Quiet {
        alert(text);
    }
}

/// Writes to standard error, also with `--quiet`.
pub fn alert(text: impl Display) {
    // A closed terminal must not keep the hosts from being restored.
    let write = || drop(writeln!(io::stderr(), "{}", printable(&text)));
    screen().bar.as_ref().map_or_else(write, |bar| bar.suspend(write));
}

/// Writes a warning, unless the same one has been shown before.
pub fn warn(text: impl Display) {
    let is_new = screen().warned.insert(text.to_string());
    if is_new {
        alert(format_args!("warning: {text}"));
    }
}

pub fn error(error: &anyhow::Error) {
    alert(format_args!("error: {}", error_text(error)));
}

/// Returns an error's text. An error in a file is shown with its line.
pub fn error_text(error: &anyhow::Error) -> String {
    let mut rendered = String::new();
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor())
        .with_wrap_lines(false)
        .with_links(false);
    match error.downcast_ref::<ConfigError>() {
        Some(in_file) if handler.render_report(&mut rendered, in_file).is_ok() => {
            rendered.trim().trim_start_matches("× ").to_owned()
        }
        _ => format!("{error:#}"),
    }
}

/// Returns the number of characters on a line of the terminal, or `None` if the output goes elsewhere.
pub fn width() -> Option<u16> {
    let stated = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let of_the_terminal = || Some(terminal_size::terminal_size_of(io::stdout())?.0.0);
    stated.filter(|columns| *columns > 0).or_else(of_the_terminal)
}

/// Lays out a table. Where it is wider than the terminal, its cells take several lines. Where that would split a word
/// or a number, each row becomes a list of its own.
pub fn table(table: &DisplayTable) -> String {
    let longest_word = |column: usize| {
        let cells = table.rows.iter().chain([&table.header]).filter_map(|row| row.get(column));
        cells.flat_map(|cell| cell.split(' ')).map(|word| word.chars().count()).max().unwrap_or_default()
    };
    let least_widths: Vec<usize> = (0..table.header.len()).map(|column| longest_word(column) + 2).collect();
    let mut rendered = Table::new();
    if let Some(width) = width().filter(|width| table.width() > usize::from(*width)) {
        if least_widths.iter().sum::<usize>() > usize::from(width) {
            let list = |row: &Vec<String>| {
                pairs(&table.header.iter().zip(row).filter(|(_, cell)| !cell.is_empty()).collect::<Vec<_>>())
            };
            return table.rows.iter().map(list).collect::<Vec<_>>().join("\n\n");
        }
        rendered.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
    }
    rendered.load_preset(presets::NOTHING).set_header(&table.header).add_rows(&table.rows);
    for (index, (column, least_width)) in rendered.column_iter_mut().zip(least_widths).enumerate() {
        if table.is_numeric(index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        column.set_padding((0, 2));
        column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(
            least_width.try_into().unwrap_or(u16::MAX),
        )));
    }
    rendered.trim_fmt()
}

/// Lays out names and values in two aligned columns. A value that is too long for the terminal takes several lines.
pub fn pairs(pairs: &[(impl AsRef<str>, impl Display)]) -> String {
    let longest = pairs.iter().map(|(name, _)| name.as_ref().chars().count()).max().unwrap_or_default();
    let indent = " ".repeat(longest + 2);
    let line = |name: &str, value: String| {
        let start = format!("{name:longest$}  ");
        let Some(width) = width().filter(|_| !value.is_empty()) else { return start + &value };
        let layout = textwrap::Options::new(width.into()).initial_indent(&start).subsequent_indent(&indent);
        textwrap::fill(
            &value,
            layout
                .break_words(false)
                .word_splitter(WordSplitter::NoHyphenation)
                .word_separator(WordSeparator::AsciiSpace),
        )
    };
    pairs.iter().map(|(name, value)| line(name.as_ref(), value.to_string())).collect::<Vec<_>>().join("\n")
}

/// Writes a duration to the precision that an estimate deserves.
pub fn roughly(span: Duration) -> String {
    match span.as_secs() {
        seconds @ ..90 => format!("{seconds} s"),
        seconds @ ..3570 => format!("{} min", (seconds + 30) / 60),
        seconds => format!("{} h {:02} min", (seconds + 30) / 3600, (seconds + 30) / 60 % 60),
    }
}

/// Shows a progress bar on a terminal. Elsewhere each finished step's line carries the time left.
pub struct Progress {
    done: usize,
    total: usize,
}

impl Progress {
    pub fn start() -> Self {
        if io::stderr().is_terminal() && verbosity() != Verbosity::Quiet {
            let style = ProgressStyle::with_template("{bar:24} {pos}/{len}  {prefix} left  {wide_msg}");
            screen().bar =
                Some(ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())));
        }
        Self { done: 0, total: 0 }
    }

    pub fn expect(&mut self, done: usize, total: usize, left: Duration) {
        self.done = done;
        self.total = total;
        if let Some(bar) = &screen().bar {
            bar.update(|state| {
                state.set_len(total as u64);
                state.set_pos(done as u64);
            });
            bar.set_prefix(roughly(left));
        }
    }

    pub fn doing(&self, what: impl Display) {
        if let Some(bar) = &screen().bar {
            bar.set_message(printable(what));
        }
    }

    /// Counts a step that took hardly any time. Only some such steps get a line, and none beside a bar.
    pub fn finished_quickly(&mut self, what: impl Display, left: Duration) {
        let bar = screen().bar.clone();
        let is_due = self.done.is_multiple_of(self.total.div_ceil(MAX_QUICK_LINES).max(1));
        if verbosity() == Verbosity::Verbose || (bar.is_none() && is_due) {
            return self.finished(what, left);
        }
        self.done += 1;
        if let Some(bar) = bar {
            bar.set_prefix(roughly(left));
            bar.inc(1);
        }
    }

    pub fn finished(&mut self, what: impl Display, left: Duration) {
        self.done += 1;
        let bar = screen().bar.clone();
        let mut line = format!("[{}/{}] {what}", self.done, self.total);
        match bar {
            Some(bar) if !bar.is_hidden() => {
                bar.set_prefix(roughly(left));
                bar.inc(1);
            }
            _ => line += &format!(" ({} left)", roughly(left)),
        }
        note(line);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = screen().bar.take() {
            bar.finish_and_clear();
        }
    }
}
