//! What the unit tests of all modules share.

use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;

/// Makes a property test try the same cases every time.
pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() }
}
