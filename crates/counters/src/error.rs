//! Why a tool's output gives no figures.

const AGAINST_DELAYS: &str = "keep other work off the host, see that `chrt -f 1 true` works there and that no hypervisor pauses it, or use perf";

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("line {0} is longer than the limit of 1 MiB; is this a text capture?")]
    LineTooLong(u64),
    #[error("line {line}: {problem}")]
    Malformed { line: u64, problem: String },
    #[error("line {0}: decimal commas from the locale make the fields ambiguous; record again with LC_ALL=C")]
    DecimalCommas(u64),
    /// The text is the tool's own error message.
    #[error("{tool} failed: {cause}")]
    ToolFailed { tool: &'static str, cause: String },
    #[error("the {0} output holds no complete sample; look at what the tool wrote to standard error")]
    NoSamples(&'static str),
    #[error(
        "pcm-iio waited for a CPU in {late} of {samples} samples, which inflates its counts; {AGAINST_DELAYS}"
    )]
    LateSamples { late: usize, samples: usize },
    #[error(
        "pcm-iio waited for a CPU in samples whose counts stand out, so its figures may be {pct:.0}% too high; {AGAINST_DELAYS}"
    )]
    InflatedCounts { pct: f64 },
    #[error("{0}")]
    Selection(String),
    #[error(
        "this is not output of pcm-iio or perf stat; record it with `pcm-iio 1 -csv=FILE` or `perf stat -a -I 1000 -x';' -o FILE`"
    )]
    UnknownFormat,
}

impl CaptureError {
    pub(crate) fn malformed(line: u64, problem: impl Into<String>) -> Self {
        Self::Malformed { line, problem: problem.into() }
    }
}

/// A tool's error messages, each with our own words on its cause and how to fix it.
pub(crate) type KnownFailures = [(&'static str, &'static str)];

/// Returns the failure that `text` reports. If it has several messages, the first in the table wins.
pub(crate) fn diagnose(tool: &'static str, known: &KnownFailures, text: &str) -> Option<CaptureError> {
    let (_, cause) = known.iter().find(|(message, _)| text.contains(message))?;
    Some(CaptureError::ToolFailed { tool, cause: (*cause).to_owned() })
}
