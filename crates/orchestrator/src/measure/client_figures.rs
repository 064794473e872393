//! Compares a client's own count of requests with the bytes that moved during the window.

use iommu_lab_types::{ByteRate, Metrics, Seconds, column, significant};

use crate::workload::RequestShape;

/// A client counts only the requests that finish, and times only those. With fewer than this many for
/// each one that it leaves unfinished, its rate and its latency both come out too low.
const MIN_FINISHED_PER_UNFINISHED: f64 = 10.0;
/// How far the client's requests may be from explaining the window's bytes.
const TOLERANCE: f64 = 0.1;
/// The client also counts some time around the window, in which the rate may differ.
const TIME_AROUND: Seconds = Seconds(0.5);

/// Says why a client's `figures` cannot stand beside this `goodput`, if they cannot.
pub(super) fn contradiction(
    figures: &Metrics,
    shape: &RequestShape,
    goodput: ByteRate,
    window: Seconds,
) -> Option<String> {
    let per_s = *figures.get(column::REQUESTS_PER_S)?;
    if per_s * window.0 < MIN_FINISHED_PER_UNFINISHED * f64::from(shape.in_flight) {
        return Some(
            "a request takes more than a tenth of the window, so the client misses too many; raise `duration`"
                .into(),
        );
    }
    let bytes_each = goodput.0 / per_s;
    let tolerance = 1.0 + TOLERANCE + TIME_AROUND.0 / window.0;
    let min = shape.payload_bytes.start() / tolerance;
    let max = shape.payload_bytes.end() * tolerance;
    if (min..=max).contains(&bytes_each) {
        return None;
    }
    Some(format!(
        "the client's {} requests a second do not explain the window's bytes, which come to {} for each",
        significant(per_s, 3),
        significant(bytes_each, 3)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_must_explain_the_bytes_and_be_many() {
        let shape = RequestShape { payload_bytes: 1000.0..=1300.0, in_flight: 32 };
        let contradiction = |per_s: f64, bytes_per_s| {
            let figures = [(column::REQUESTS_PER_S.to_owned(), per_s)].into();
            contradiction(&figures, &shape, ByteRate(bytes_per_s), Seconds(10.0))
        };
        assert_eq!(contradiction(1000.0, 1.2e6), None);
        assert!(contradiction(500.0, 1.2e6).unwrap().contains("do not explain"));
        assert!(contradiction(2000.0, 1.2e6).unwrap().contains("do not explain"));
        assert!(contradiction(30.0, 36e3).unwrap().contains("raise `duration`"));
        assert!(contradiction(0.0, 36e3).unwrap().contains("raise `duration`"));
    }
}
