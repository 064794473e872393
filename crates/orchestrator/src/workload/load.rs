//! A point's traffic, with its workload's defaults filled in.

use iommu_lab_types::{Direction, Gbps, Settings, Value, column};

use super::Workload;
use crate::factor::{self, Effect, PROTOCOL, RESET, WORKLOAD};

/// What holds a flow to its share of `rate_gbps`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Pacing {
    Kernel,
    Tool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

#[derive(Debug, Clone)]
pub struct Load {
    pub name: String,
    pub protocol: Protocol,
    pub direction: Direction,
    pub rate: Option<Gbps>,
    pub point: Settings,
}

impl Load {
    pub fn of(point: &Settings) -> Self {
        let mut load = Self {
            name: point.get(WORKLOAD).and_then(Value::as_str).unwrap_or("iperf2").into(),
            protocol: point.get(PROTOCOL).and_then(Value::as_name).unwrap_or(Protocol::Tcp),
            direction: Direction::Rx,
            rate: point.get(column::RATE_GBPS).and_then(Value::as_f64).map(Gbps),
            point: point.clone(),
        };
        let named =
            point.get(column::DIRECTION).filter(|_| load.takes(column::DIRECTION)).and_then(Value::as_name);
        load.direction = named.unwrap_or_else(|| load.workload().direction(&load));
        load
    }

    pub fn workload(&self) -> &'static dyn Workload {
        super::named(&self.name)
    }

    pub fn is_iperf(&self) -> bool {
        self.name.starts_with("iperf")
    }

    /// The point's value, else the workload's default, else 0.
    pub fn whole(&self, factor: &str) -> u32 {
        let default =
            || self.workload().defaults().iter().find(|(name, _)| *name == factor).map(|(_, value)| *value);
        self.point.get(factor).and_then(Value::as_u32).or_else(default).unwrap_or(0)
    }

    fn takes(&self, factor: &str) -> bool {
        self.workload().defaults().iter().any(|(name, _)| *name == factor)
            || self.workload().takes(self, factor)
    }

    /// Refuses a factor of the traffic that this workload would pass over, and leave as a false label.
    pub fn check(&self) -> Result<(), String> {
        let own = self.settings();
        let is_ignored = |(key, value): &(&String, &Value)| {
            let shapes_traffic = factor::find(key)
                .is_some_and(|factor| matches!(factor.effect, Effect::Trial | Effect::Binding));
            shapes_traffic
                && *key != RESET
                && !self.takes(key)
                && (own.get(*key) != Some(value) || (*key == PROTOCOL && self.protocol != Protocol::Tcp))
        };
        match self.point.iter().find(is_ignored) {
            Some((key, _)) if key == column::DIRECTION => Err(format!(
                "direction: with these settings, {}'s payload goes {}; add --unset direction",
                self.name, self.direction
            )),
            Some((key, value)) => Err(format!(
                "{key}={value}: {} does not take it; add --unset {key}, or exclude the pair",
                self.name
            )),
            None => Ok(()),
        }
    }

    pub fn settings(&self) -> Settings {
        let protocol = Some(self.protocol).filter(|_| !["testpmd", super::OWN].contains(&self.name.as_str()));
        let names = [
            (WORKLOAD, Some(Value::text(&self.name))),
            (column::DIRECTION, Some(Value::text(self.direction))),
            (PROTOCOL, protocol.map(Value::text)),
        ];
        let numbers =
            self.workload().defaults().iter().map(|(name, _)| (*name, Some(self.whole(name).into())));
        names.into_iter().chain(numbers).filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }

    /// `Rx`, `Tx`, or each of them.
    pub fn ways(&self) -> &'static [Direction] {
        match self.direction {
            Direction::Rx => &[Direction::Rx],
            Direction::Tx => &[Direction::Tx],
            Direction::Both => &[Direction::Rx, Direction::Tx],
        }
    }
}
