//! The mean values of each IIO stack, and how to find the NIC's among them.

use std::fmt;

use indexmap::IndexMap;
use iommu_lab_types::{ByteRate, EventRate, PciAddress};
use itertools::Itertools;

use crate::rates::walk_reads;
use crate::{CaptureError, IommuRates, LineWindow};

/// This is the accuracy that a long window is tested for.
const TOLERATED_INFLATION: f64 = 0.03;

#[derive(Debug)]
pub struct PcmCapture {
    pub samples: usize,
    pub stacks: Vec<Stack>,
    /// Whether the samples are known to have kept to their schedule.
    pub is_timed: bool,
    /// The samples that were dropped for being late. Each was counted from when its first line here was
    /// written until its last one was.
    pub gaps: Vec<LineWindow>,
    pub warnings: Vec<String>,
}

/// One PCIe root complex with its IOMMU.
#[derive(Debug, Default)]
pub struct Stack {
    pub socket: u32,
    pub name: String,
    /// Each column's rate a second. It is summed over the parts, as the IOMMU's counts cover the whole stack.
    pub means: IndexMap<String, f64>,
    /// The same, less what short delays of pcm-iio may have added.
    pub(super) least_means: IndexMap<String, f64>,
    /// The DMA in both directions of the part that had the most. Each part is a root port.
    pub busiest_part: ByteRate,
    /// Only the screen table lists these.
    pub devices: Vec<PciAddress>,
    /// Only CSV with `-root-port` lists these, and without their domain.
    pub root_ports: Vec<PciAddress>,
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Socket{}/{}", self.socket, self.name)
    }
}

impl Stack {
    pub fn rates(&self) -> IommuRates {
        rates_of(&self.means)
    }

    /// Refuses the stack's rates if short delays of pcm-iio may have inflated its misses or its reads.
    pub fn check_for_inflation(&self) -> Result<(), CaptureError> {
        let figures = |rates: IommuRates| [rates.misses, rates.walk_reads.map(|(reads, _)| reads)];
        let pairs = figures(self.rates()).into_iter().zip(figures(rates_of(&self.least_means)));
        let inflations = pairs.filter_map(|(read, least)| Some(read?.0 / least?.0 - 1.0));
        match inflations.fold(0.0, f64::max) {
            share if share > TOLERATED_INFLATION => Err(CaptureError::InflatedCounts { pct: 100.0 * share }),
            _ => Ok(()),
        }
    }

    /// Returns its DMA in both directions.
    pub fn traffic(&self) -> ByteRate {
        let rates = self.rates();
        ByteRate([rates.inbound_write, rates.inbound_read].iter().flatten().map(|bytes| bytes.0).sum())
    }

    /// Whether `wanted` is this stack's full name, its number or its label, each with or without
    /// the socket before it.
    fn is_called(&self, wanted: &str) -> bool {
        let (number, label) = self.name.split_once(" - ").unwrap_or((&self.name, &self.name));
        let digits = number.trim_start_matches(|c: char| !c.is_ascii_digit());
        let forms = [&self.name, number, number.trim_start_matches("IIO "), label, digits]
            .map(without_case_or_spaces);
        let wanted = without_case_or_spaces(wanted);
        let on_this_socket = [format!("socket{}", self.socket), self.socket.to_string()]
            .iter()
            .find_map(|socket| wanted.strip_prefix(socket)?.strip_prefix(['/', ':', ',']))
            .or_else(|| wanted.strip_prefix(&format!("socket{}", self.socket)));
        forms.iter().any(|form| *form == wanted || Some(form.as_str()) == on_this_socket)
    }
}

fn rates_of(means: &IndexMap<String, f64>) -> IommuRates {
    let mean = |names: &[&str]| {
        let wanted = |column: &str| names.iter().any(|name| column.eq_ignore_ascii_case(name));
        means.iter().find(|(column, _)| wanted(column)).map(|(_, mean)| *mean)
    };
    let misses = mean(&["IOTLB Miss"]);
    let hits_and_misses = || Some(mean(&["IOTLB Hit"])? + misses?);
    let [l1, l2, l3] = ["VT-d L1 Miss", "VT-d L2 Miss", "VT-d L3 Miss"].map(|name| mean(&[name]));
    IommuRates {
        lookups: mean(&["IOTLB Lookup", "IOTLB First Lookup"]).or_else(hits_and_misses).map(EventRate),
        misses: misses.map(EventRate),
        walk_reads: walk_reads(mean(&["VT-d Mem Read", "IOMMU Mem Access"]), [misses, l1, l2, l3]),
        level_misses: [l1, l2, l3].map(|misses| misses.map(EventRate)),
        inbound_write: mean(&["IB write", "IB write (bytes)"]).map(ByteRate),
        inbound_read: mean(&["IB read", "IB read (bytes)"]).map(ByteRate),
    }
}

fn without_case_or_spaces(name: &str) -> String {
    name.split_whitespace().collect::<String>().to_lowercase()
}

impl PcmCapture {
    pub fn busiest(&self) -> Option<&Stack> {
        busiest(&self.stacks)
    }

    /// Returns the stack of this name. A name without a socket can fit one on each, and the busiest is
    /// then taken.
    pub fn named(&self, wanted: &str, warnings: &mut Vec<String>) -> Result<&Stack, CaptureError> {
        let matches = self.stacks.iter().filter(|stack| stack.is_called(wanted)).collect_vec();
        let stack = busiest(matches.iter().copied()).ok_or_else(|| {
            let known = self.stacks.iter().join("\n  ");
            CaptureError::Selection(format!("no stack is called `{wanted}`; the capture has\n  {known}"))
        })?;
        if matches.len() > 1 {
            warnings.push(format!("{} stacks fit `{wanted}`; took the busiest, {stack}", matches.len()));
        }
        Ok(stack)
    }

    /// Returns the stack above a device or a root port.
    pub fn holding(&self, address: PciAddress) -> Result<&Stack, CaptureError> {
        let port = PciAddress { domain: 0, ..address };
        let holds = |stack: &&Stack| stack.devices.contains(&address) || stack.root_ports.contains(&port);
        let any = |has: fn(&Stack) -> bool| self.stacks.iter().any(has);
        let problem = match self.stacks.iter().filter(holds).at_most_one() {
            Ok(Some(stack)) => return Ok(stack),
            Err(_) => "is under several stacks, since root ports are printed without their domain",
            Ok(None) if any(|stack| !stack.devices.is_empty()) => "is not among the capture's devices",
            Ok(None) if any(|stack| !stack.root_ports.is_empty()) => {
                "is not among the capture's root ports (give the NIC's root port, as `lspci -PP` shows it)"
            }
            Ok(None) => "cannot be found: the capture has no PCI addresses (record with -root-port)",
        };
        Err(CaptureError::Selection(format!("{address} {problem}; name the stack with --stack")))
    }
}

fn busiest<'a>(stacks: impl IntoIterator<Item = &'a Stack>) -> Option<&'a Stack> {
    stacks.into_iter().reduce(|best, next| if next.traffic() > best.traffic() { next } else { best })
}
