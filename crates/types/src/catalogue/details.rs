//! The table of details: the columns that say how a row came about, and are neither set nor measured.

use strum::VariantNames;

use super::CellKind;
use crate::{LateWritesLanded, Source, Status};

#[derive(Debug, Clone, Copy)]
pub struct Detail {
    pub name: &'static str,
    pub group: DetailGroup,
    pub help: &'static str,
    pub cell: CellKind,
}

/// The sections of the reference page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DetailGroup {
    /// Every row has these.
    Outcome,
    /// True or false for a trial, and true for a point if it is for any of its runs.
    Flag,
    Trial,
    Summary,
    /// Only a paper's rows have these.
    Published,
    /// They describe the whole run, and every row repeats them.
    Run,
}

impl Detail {
    const fn new(help: &'static str) -> Self {
        Self { name: "", group: DetailGroup::Trial, help, cell: CellKind::Text }
    }

    const fn declared_as(self, name: &'static str, group: DetailGroup) -> Self {
        Self { name, group, ..self }
    }

    const fn cell(self, cell: CellKind) -> Self {
        Self { cell, ..self }
    }
}

table! {
    DETAILS: Detail;

    DetailGroup::Outcome => {
        SOURCE = "source":
            Detail::new("`measured`, `emulated`, `simulated` or `published`").cell(CellKind::OneOf(Source::VARIANTS));
        STATUS = "status": Detail::new("`ok`, `failed` or `unsupported`").cell(CellKind::OneOf(Status::VARIANTS));
        REASON = "reason": Detail::new("Why a trial is not `ok`");
    }

    DetailGroup::Flag => {
        TOOL_LIMITED = "tool_limited": Detail::new("The traffic tool ran out of CPU, on either host");
        FOREIGN_LOAD = "foreign_load": Detail::new("Other processes used 25% of a CPU, on either host");
    }

    DetailGroup::Trial => {
        M_SOURCE = "m_source": Detail::new("How M's reads were counted");
        COUNTERS = "counters": Detail::new("The tool that read the IOMMU's counters");
        CYCLES_SOURCE = "cycles_source": Detail::new("The event that `cycles_per_packet` was sampled with");
        KERNEL_RELEASE = "kernel_release": Detail::new("The DUT's kernel");
        KERNEL_IMPLEMENTATION = "kernel_implementation":
            Detail::new("`iommu-lab` if the DUT ran iommu-lab's own implementation of a paper's kernel, or `patched` if that had your patches too");
        LATE_WRITES_LANDED = "late_writes_landed":
            Detail::new("Whether a device's writes after the unmap landed `never`, `briefly` or `always`. With the last, `exposure_us` is only a lower bound. A point has the worst of its runs")
                .cell(CellKind::OneOf(LateWritesLanded::VARIANTS));
        RX_MAPPING = "rx_mapping":
            Detail::new("Whether this boot's driver has its receive pages `kept` mapped, `partly`, or maps them `once` for each use");
        INVALIDATION_HINT = "invalidation_hint":
            Detail::new("Whether this boot's invalidations let VT-d keep its page-table caches").cell(CellKind::Inferred);
        PAGE_TABLE_STAGE = "page_table_stage": Detail::new("`first` or `second`: the kind of page table that translates the device's DMA");
        SWITCH = "switch": Detail::new("How the row got its `iommu` mode: by a `boot`, or `live` through sysfs");
        BOOT_METHOD = "boot_method": Detail::new("How the DUT was booted");
        GENERATOR_IOMMU = "generator_iommu": Detail::new("The generator's IOMMU mode. A warning says when it may be the limit");
        ATTEMPTS = "attempts": Detail::new("How often the trial was tried, if more than once");
        RETRIED_AFTER = "retried_after": Detail::new("What ended the earlier attempts");
        SIM_ERROR_THROUGHPUT = "sim_error_throughput":
            Detail::new("In a simulated row, the simulator's error in throughput on the checked points that are most like it");
        SIM_ERROR_MISSES = "sim_error_misses": Detail::new("The same for misses or for M, whichever is larger");
        EXTRAPOLATION = "extrapolation":
            Detail::new("In a simulated row, the settings that lie outside what its machine was checked on");
        FAILED_STEP = "failed_step": Detail::new("`boot`, if the trial failed because its kernel did not come up");
        BATCH_NUMBER = "batch_number":
            Detail::new("In an extended or merged run on hosts, which of its batches the trial is from, from 1");
        POINT = "point": Detail::new("The point's place in the sweep, from 1");
        REPEAT = "repeat": Detail::new("Which of the point's runs this is, from 1");
        BOOT_ID = "boot_id": Detail::new("The DUT's boot, which trials share until it reboots");
        STARTED_AT = "started_at": Detail::new("When the trial began, in UTC");
        WARNINGS = "warnings": Detail::new("What to know before trusting its figures");
    }

    DetailGroup::Summary => {
        RUNS = "runs":
            Detail::new("The `ok` trials that the point's figures come from. `cautions` names a figure with an interval that some of them lack");
        BOOTS = "boots": Detail::new("The boots that those trials come from");
        TESTBED_BATCHES = "testbed_batches":
            Detail::new("In a run with several batches, those that the point's trials are from, each as `TESTBED:NUMBER`");
        BASELINE = "baseline": Detail::new("The IOMMU mode that `throughput_drop_pct` is against");
        BOTTLENECK = "bottleneck":
            Detail::new("What held the point back. A simulated trial has it too").cell(CellKind::LowerCase);
        BOTTLENECK_EVIDENCE = "bottleneck_evidence": Detail::new("The figures that show it");
        CAUTIONS = "cautions": Detail::new("Outliers, drift, runs that disagree, and figures that some runs lack");
    }

    DetailGroup::Published => {
        REFERENCE = "reference": Detail::new("The paper that the row is from");
        PROVENANCE = "provenance": Detail::new("How the figure was taken from the paper. It marks a CSV's rows as published");
    }

    DetailGroup::Run => {
        RUN_FACTORS = "run.factors": Detail::new("The factors that the experiment sets").cell(CellKind::Inferred);
        RUN_METRIC = "run.metric": Detail::new("The experiment's `metric`");
        RUN_BASELINE = "run.baseline": Detail::new("The experiment's `baseline`");
        RUN_BOOTS = "run.boots": Detail::new("The experiment's `boots`").cell(CellKind::Inferred);
        RUN_PRECISION_PCT = "run.precision_pct": Detail::new("The experiment's `precision`").cell(CellKind::Inferred);
        RUN_SEARCH_DELIVERED_PCT = "run.search_delivered_pct":
            Detail::new("In a search, the share of a rate that must arrive").cell(CellKind::Inferred);
        RUN_UNFINISHED = "run.unfinished": Detail::new("True if trials were still to run").cell(CellKind::Inferred);
        RUN_VIRTUAL_MACHINE = "run.virtual_machine":
            Detail::new("The hypervisor, if the DUT is a virtual machine").cell(CellKind::Inferred);
        RUN_SWIOTLB = "run.swiotlb": Detail::new("True if the DUT's DMA goes through bounce buffers").cell(CellKind::Inferred);
    }
}
