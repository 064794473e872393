//! Does the same work on the DUT and on the generator at once. A testbed for a disk has no generator.

use anyhow::Result;
use itertools::chain;

use super::error::both;

/// What the DUT gave, and what the generator gave if there is one.
pub type OfEach<T> = (T, Option<T>);

/// Each host's work runs to its end even if the other's fails, so that no command is dropped halfway.
pub async fn on_each<H, T>(dut: H, generator: Option<H>, work: impl AsyncFn(H) -> T) -> OfEach<T> {
    let on_generator = async {
        match generator {
            Some(generator) => Some(work(generator).await),
            None => None,
        }
    };
    tokio::join!(work(dut), on_generator)
}

/// Like [`on_each`], for work that can fail. Of two errors, the more severe one is kept.
pub async fn try_on_each<H, T>(
    dut: H,
    generator: Option<H>,
    work: impl AsyncFn(H) -> Result<T>,
) -> Result<OfEach<T>> {
    let (of_dut, of_generator) = on_each(dut, generator, work).await;
    both((of_dut, of_generator.transpose()))
}

/// Returns the DUT's value, and then the generator's.
pub fn in_order<T>((of_dut, of_generator): OfEach<T>) -> impl Iterator<Item = T> {
    chain([of_dut], of_generator)
}
