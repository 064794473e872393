//! `--shard K/N`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_SHARDS: u32 = 1000;

/// One of the parts that a plan is split into.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    /// From 1 to `count`.
    pub number: u32,
    pub count: u32,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text
            .split_once('/')
            .and_then(|(number, count)| Some((number.trim().parse().ok()?, count.trim().parse().ok()?)));
        match numbers {
            Some((_, count)) if count > MAX_SHARDS => {
                Err(format!("there can be at most {MAX_SHARDS} shards"))
            }
            Some((number, count)) if (1..=count).contains(&number) => Ok(Self { number, count }),
            Some((_, count @ 1..)) => {
                Err(format!("shards count from 1, so these are 1/{count} to {count}/{count}"))
            }
            _ => Err("write it as K/N, such as 2/4 for the second of four shards".into()),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}
