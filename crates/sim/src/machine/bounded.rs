//! Numbers that a machine's file cannot set out of range.

use serde::{Deserialize, Serialize};

use crate::iommu::WAYS;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Whole<const MIN: u32, const MAX: u32>(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct NonNegative<const MAX: u32>(pub f64);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Positive<const MAX: u32>(pub f64);

/// The size of a cache, which is a whole number of sets.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Entries(pub u32);

fn within(number: f64, min: f64, max: u32) -> Result<f64, String> {
    if (min..=max.into()).contains(&number) { Ok(number) } else { Err(format!("expected {min} to {max}")) }
}

impl<const MIN: u32, const MAX: u32> TryFrom<f64> for Whole<MIN, MAX> {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        let number = within(number, MIN.into(), MAX)?;
        if number.fract() == 0.0 { Ok(Self(number as u32)) } else { Err("expected a whole number".into()) }
    }
}

impl<const MAX: u32> TryFrom<f64> for NonNegative<MAX> {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        within(number, 0.0, MAX).map(Self)
    }
}

impl<const MAX: u32> TryFrom<f64> for Positive<MAX> {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        within(number, 0.01, MAX).map(Self)
    }
}

impl TryFrom<f64> for Entries {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        let Whole::<{ WAYS as u32 }, 16384>(entries) = number.try_into()?;
        if entries.is_multiple_of(WAYS as u32) {
            Ok(Self(entries))
        } else {
            Err(format!("expected a multiple of {WAYS}, the entries of one set"))
        }
    }
}
