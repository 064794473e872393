//! The side of a collector that works on the DUT.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use iommu_lab_types::Facts;

use crate::base::raw_files::RawFiles;
use crate::host::Host;
use crate::host::device::PciDevice;

/// Takes a collector's samples. It implements the methods that its [`super::Timing`] calls for.
#[async_trait(?Send)]
pub trait Sampler {
    /// What the probe found out, as far as reading the samples needs it. It is stored with each trial.
    fn facts(&self) -> Facts {
        Facts::new()
    }

    /// Returns the command of a job on the DUT that appends a sample to the file `output` every
    /// `interval`. The job is stopped after the window, and need not run for longer than `limit`.
    fn command(&self, _output: &str, _interval: Duration, _limit: Duration) -> Option<Vec<String>> {
        None
    }

    /// Returns a command that prints one sample of that length and leaves nothing behind, for `watch`.
    fn one_sample(&self, _length: Duration) -> Option<Vec<String>> {
        None
    }

    /// Is called whenever the DUT's counters have been read. The window opens with `index` 0.
    fn mark_snapshot(&mut self, _index: usize) {}

    /// Is called when the window has closed, so that a sampler without a job can store its samples.
    fn keep_samples(&self, _files: &mut RawFiles) {}

    /// Samples for a moment after the window, while the load goes on, and stores the output.
    async fn sample_after_window(
        &self,
        _dut: &mut Host,
        _load: &RunningLoad,
        _files: &mut RawFiles,
    ) -> Result<()> {
        Ok(())
    }
}

/// The load on the DUT while a collector samples after the window.
pub struct RunningLoad {
    /// The CPUs that work for it.
    pub cpus: Vec<u32>,
    /// Whether DPDK has taken the NIC from the kernel.
    pub bypasses_kernel: bool,
}

/// What a collector may use to find out whether it works.
pub struct ProbeContext<'a> {
    pub dut: &'a mut Host,
    /// The device under test, whose IOMMU is to be counted.
    pub device: PciDevice,
    pub mode: ProbeMode,
    /// The pipe with QEMU's trace, on the `vm` testbed.
    pub qemu_trace: Option<&'a Path>,
}

impl<'a> ProbeContext<'a> {
    pub fn new(dut: &'a mut Host, mode: ProbeMode) -> Self {
        let device = dut.machine.device().pci().clone();
        Self { dut, device, mode, qemu_trace: None }
    }
}

/// What trying a collector may do to the DUT.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProbeMode {
    /// It may load modules, which the journal records.
    Prepare,
    /// It may change nothing that lasts.
    ReadOnly,
}
