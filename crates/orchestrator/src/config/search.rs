//! An experiment's `[search]` section.

use anyhow::Result;
use iommu_lab_model::wall::DELIVERED_PCT;
use iommu_lab_types::catalogue::Kind;
use iommu_lab_types::column;
use serde::{Deserialize, Serialize};

use super::document::Entry;
use crate::base::diagnostic::Diagnostic;

/// The key for the share of an offered rate that must arrive.
pub(super) const DELIVERED: &str = "delivered";
pub(super) const DELIVERED_KIND: Kind = Kind::Percent { min: 1.0, max: 100.0 };

/// A search for the highest rate that is delivered. The rates to choose from are the values of the factor `rate_gbps`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WallSearch {
    pub delivered_pct: f64,
}

impl WallSearch {
    /// Returns the search, and the entry that gives its rates.
    pub(super) fn parse<'a>(section: &Entry<'a>) -> Result<(Self, Entry<'a>)> {
        let mut delivered_pct = DELIVERED_PCT;
        let mut rates = None;
        let write_rates = "write rate_gbps = { from = 10, to = 200, step = 10 }";
        for entry in section.table()? {
            match entry.key.as_str() {
                column::RATE_GBPS => rates = Some(entry),
                DELIVERED => delivered_pct = entry.accept(DELIVERED_KIND)?.as_f64().unwrap_or(delivered_pct),
                key @ ("from" | "to" | "step") => {
                    return Err(
                        entry.bad_key(Diagnostic::new(format!("`{key}` belongs to a range"), write_rates))
                    );
                }
                key => {
                    return Err(entry.bad_key(Diagnostic::unknown(
                        "key",
                        key,
                        &[column::RATE_GBPS, DELIVERED],
                    )));
                }
            }
        }
        let rates =
            rates.ok_or_else(|| section.bad_key(Diagnostic::new("the search has no rates", write_rates)))?;
        Ok((Self { delivered_pct }, rates))
    }
}
