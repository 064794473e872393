//! The IOMMU does one invalidation at a time, and a core spins until its own is done.

/// The steps of the binary search for the wait.
const SEARCH_STEPS: u32 = 20;
/// Below this load, the wait is too short to show.
const NEGLIGIBLE_LOAD: f64 = 1e-3;

/// Returns how long an invalidation waits for those of other cores, in units of the time that one takes.
///
/// `load_at` gives the share of the time for which the queue is busy if each waits so long. Waiting takes the
/// cores' time, so the load falls as the wait grows, and there is one wait that agrees with its own load.
pub fn wait(busy_cores: u32, load_at: impl Fn(f64) -> f64) -> f64 {
    let others = f64::from(busy_cores.saturating_sub(1));
    if others == 0.0 || load_at(0.0) < NEGLIGIBLE_LOAD {
        return 0.0;
    }
    // This is the wait in a queue with a fixed service time (Pollaczek and Khinchine), for the other cores' part of the load.
    let caused_by = |load: f64| {
        if load < 1.0 { others / (others + 1.0) * load / (2.0 * (1.0 - load)) } else { f64::INFINITY }
    };
    // No core can find more ahead of it than all the others.
    let [mut low, mut high] = [0.0, others];
    for _ in 0..SEARCH_STEPS {
        let middle = f64::midpoint(low, high);
        if caused_by(load_at(middle)) > middle {
            low = middle;
        } else {
            high = middle;
        }
    }
    high
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_cores_fill_the_queue_and_never_overfill_it() {
        // Each core works for three units of time between two invalidations.
        let loads = [1, 2, 4, 16, 64].map(|cores| {
            let load_at = |wait: f64| f64::from(cores) / (4.0 + wait);
            load_at(wait(cores, load_at))
        });
        assert!(loads[0] == 0.25 && loads.is_sorted() && (0.98..=1.0).contains(&loads[4]), "{loads:?}");
    }
}
