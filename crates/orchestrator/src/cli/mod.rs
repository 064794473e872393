//! The command line.

mod kernel;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use iommu_lab_analysis::Filter;
use iommu_lab_report::export::{Format, Width};
use iommu_lab_types::{PciAddress, Role};
use values::{
    budget, destination, format, guest_kind, key_value, label, label_key, limit, not_negative, percentage,
    positive, two_kernels, wait_duration, watch_duration,
};

use crate::base::deadline::Deadline;
use crate::base::ui::Verbosity;
use crate::config::{FileKind, Overrides, Shard};
use crate::factor;
use crate::shell::Destination;
use crate::testbed::vm::GuestKind;

pub use kernel::{BuildArgs, InstallArgs, KernelCommand};

/// Measures what the IOMMU costs a fast network or disk.
#[derive(Parser)]
#[command(
    name = "iommu-lab",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 bad input or `compare` cannot tell, 130 interrupted."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Leave out progress and notes; results, warnings and errors stay
    #[arg(long, short, global = true, display_order = 900)]
    quiet: bool,
    /// Show every remote command, with its status and its time
    #[arg(long, short, global = true, display_order = 900, conflicts_with = "quiet")]
    verbose: bool,
}

impl Cli {
    pub fn verbosity(&self) -> Verbosity {
        match (self.quiet, self.verbose) {
            (_, true) => Verbosity::Verbose,
            (true, _) => Verbosity::Quiet,
            _ => Verbosity::Usual,
        }
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Look at a live machine's NICs and disks under its own load; changes nothing, and needs no testbed
    Watch(WatchArgs),
    /// Write a commented testbed.toml, the bundled experiments, and schemas for editors
    Init(InitArgs),
    /// Check the hosts, and say how to fix what is wrong; changes nothing
    Doctor(DoctorArgs),
    /// Install the tools, load the modules and set the addresses that an experiment needs
    Provision(ProvisionArgs),
    /// Run an experiment, or resume an unfinished run of it
    Run(RunArgs),
    /// List the bundled experiments, with their question, expected time and simulated machine
    List(JsonArg),
    /// List the factors, with their values
    Factors(JsonArg),
    /// Fit throughput to the memory reads of page walks, T = p / (l0 + M·lm), or score given constants
    FitModel(FitArgs),
    /// Write one self-contained HTML report, with the answer first
    Report(ReportArgs),
    /// Write a report's charts and tables as files, for a paper or for other programs
    Export(ExportArgs),
    /// Say which points of two runs or CSVs differ, by how much, and how surely
    Compare(CompareArgs),
    /// Make one run of several, such as shards or nights; changes none of them
    Merge(MergeArgs),
    /// Follow each metric over many runs, and find where it steps or slides
    Trend(TrendArgs),
    /// Derive a run's figures again from its raw files, and say what changed; needs no host
    Recompute(RecomputeArgs),
    /// Read a pcm-iio or perf capture made by hand
    Counters(CountersArgs),
    /// Undo what a run that was killed left on the hosts
    Restore(RestoreArgs),
    /// List the simulator's machines, or print one to copy
    Presets(PresetsArgs),
    /// Fit a simulated machine to your own measurements, to predict other settings and kernels on it
    Calibrate(CalibrateArgs),
    /// Print the simulator's results beside the published ones, with its error
    Validate(ValidateArgs),
    /// Build the papers' kernels or your own, and put them on the DUT for the `kernel` factor
    #[command(subcommand)]
    Kernel(KernelCommand),
    /// Keep the `vm` testbed's guests running across commands
    #[command(subcommand)]
    Vm(VmCommand),
    /// Print the JSON schema of a kind of file, for editors
    Schema { file: FileKind },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Write the man pages, one for each command
    Man {
        /// Where to write, such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

#[derive(Args)]
pub struct TestbedArg {
    /// A testbed file, `vm` for two QEMU guests (also `vm:server`, `vm:amd`, `vm:arm`, `vm:nested`), or `sim`, `sim:PRESET` or `sim:FILE` for the simulator
    /// [default: ./testbed.toml; without one, `run` takes the experiment's simulated machine]
    #[arg(long, value_name = "FILE|vm|sim")]
    pub testbed: Option<PathBuf>,
}

#[derive(Args, Clone)]
pub struct OverrideArgs {
    /// Replace a factor, runs, boots, switch, seed, warmup, duration, start_timeout, precision, max_runs, delivered, collect, metric or baseline; several values make a sweep (\, is a plain comma)
    #[arg(long, value_name = "KEY=V[,V...]", value_parser = key_value, requires = "experiment")]
    set: Vec<(String, String)>,
    /// Drop a factor, so that the host's own setting stays; or precision, metric or baseline
    #[arg(long, value_name = "KEY", value_delimiter = ',', requires = "experiment")]
    unset: Vec<String>,
}

impl From<OverrideArgs> for Overrides {
    fn from(OverrideArgs { set, unset }: OverrideArgs) -> Self {
        Self { set, unset }
    }
}

#[derive(Args)]
pub struct JsonArg {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ColumnArgs {
    /// Read a CSV's column THEIRS as iommu-lab's NAME, as in throughput_gbps=bandwidth
    #[arg(long = "column", value_name = "NAME=THEIRS", value_parser = key_value)]
    pub renames: Vec<(String, String)>,
}

#[derive(Args)]
pub struct BaselineArg {
    /// Set the points against those with this setting [default: the experiment's baseline, else iommu=off, else passthrough]
    #[arg(long, value_name = "KEY=V", value_parser = key_value)]
    pub baseline: Option<(String, String)>,
}

#[derive(Args)]
pub struct LoginsArg {
    /// Reboot a host although other users are logged in to it
    #[arg(long)]
    pub ignore_logins: bool,
}

#[derive(Args)]
pub struct InitArgs {
    /// Where to write; no file there is replaced
    #[arg(value_name = "DIR", default_value = ".")]
    pub folder: PathBuf,
    /// The device under test; the hosts are then looked at, and a NIC or a disk is proposed
    #[arg(long, value_name = "[USER@]HOST[:PORT]", group = "place", value_parser = destination)]
    pub dut: Option<Destination>,
    /// In place of --dut: the device under test is in this machine
    #[arg(long, group = "place")]
    pub local: bool,
    /// The traffic generator; without one, only a disk can be tested
    #[arg(long, value_name = "[USER@]HOST[:PORT]", requires = "place", value_parser = destination)]
    pub generator: Option<Destination>,
}

#[derive(Args)]
pub struct WatchArgs {
    /// An SSH destination [default: this machine]
    #[arg(value_name = "[USER@]HOST[:PORT]", value_parser = destination)]
    pub host: Option<Destination>,
    /// Show only this NIC or disk, busy or not
    #[arg(long, value_name = "NAME")]
    pub device: Option<String>,
    /// How long to watch; Ctrl-C ends it sooner, with its verdict
    #[arg(long, value_name = "D", default_value = "10s", value_parser = watch_duration)]
    pub duration: Duration,
    /// What counts the IOTLB's misses
    #[arg(long, value_enum, default_value_t)]
    pub counters: WatchCounters,
    /// In the end, also count maps and unmaps and sample the CPUs, for 3 s; costs CPU, and says how much
    #[arg(long)]
    pub deep: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Also write a run folder, for `report` and `compare`
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum WatchCounters {
    /// Through descriptors that end with the process
    #[default]
    Perf,
    /// Reprograms counters that others may be using
    PcmIio,
    None,
}

/// Names the hosts, and the experiment that they are to be ready for.
#[derive(Args)]
pub struct PurposeArgs {
    /// An experiment file, or the name of a bundled experiment [default: what most experiments need]
    pub experiment: Option<PathBuf>,
    #[command(flatten)]
    pub testbed: TestbedArg,
    #[command(flatten)]
    pub overrides: OverrideArgs,
}

#[derive(Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    pub purpose: PurposeArgs,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ProvisionArgs {
    #[command(flatten)]
    pub purpose: PurposeArgs,
    /// Show what would be done, and do nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct RunArgs {
    /// An experiment file, or the name of a bundled experiment
    pub experiment: PathBuf,
    #[command(flatten)]
    pub testbed: TestbedArg,
    /// The run's folder [default: results/NAME/TIMESTAMP]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub overrides: OverrideArgs,
    /// Print the trials, reboots and expected time, and contact no host
    #[arg(long)]
    pub dry_run: bool,
    /// Start anew instead of resuming; nothing is deleted
    #[arg(long)]
    pub fresh: bool,
    /// Run the failed and unsupported trials again, also of a finished run; their old output is kept
    #[arg(long, conflicts_with = "fresh")]
    pub retry_failed: bool,
    /// Add the experiment's further runs and values to the run in --out, and keep its trials
    #[arg(long, requires = "out", conflicts_with_all = ["fresh", "shard"])]
    pub extend: bool,
    /// Run only the Kth of N parts that take about equally long; `merge` joins them
    #[arg(long, value_name = "K/N")]
    pub shard: Option<Shard>,
    /// If another run has a host, wait up to this long for it
    #[arg(long, value_name = "D", value_parser = wait_duration)]
    pub wait: Option<Duration>,
    /// Store this with the run, such as commit=1a2b3c4 or date=2027-01-04
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    pub labels: Vec<(String, String)>,
    /// Print one JSON object a line: the plan, each boot and trial, and how the run ended
    #[arg(long)]
    pub json: bool,
    /// Stop in time to have the hosts restored by then: 07:30, "2027-01-04 07:30" or 8h
    #[arg(long, value_name = "TIME")]
    pub until: Option<Deadline>,
    #[command(flatten)]
    pub baseline: BaselineArg,
    #[command(flatten)]
    pub logins: LoginsArg,
}

#[derive(Args)]
pub struct FitArgs {
    /// A run's folder or a CSV [default: the newest run under results/]
    #[arg(value_name = "RUN|CSV")]
    pub input: Option<PathBuf>,
    #[command(flatten)]
    pub narrowing: WhereArg,
    /// Fit the points of each value of this setting apart
    #[arg(long, value_name = "FACTOR", value_delimiter = ',')]
    pub by: Vec<String>,
    /// Say what throughput translation allows at this M
    #[arg(long, value_name = "M", value_delimiter = ',', value_parser = not_negative, allow_negative_numbers = true)]
    pub predict_m: Vec<f64>,
    /// Say how low M must be for this throughput
    #[arg(long, value_name = "G", value_delimiter = ',', value_parser = positive, allow_negative_numbers = true)]
    pub target_gbps: Vec<f64>,
    /// Which model decides the exit status; the CPU's is shown wherever points are CPU-bound
    #[arg(long, value_enum, default_value_t)]
    pub model: Regime,
    #[command(flatten)]
    pub columns: ColumnArgs,
    /// The bytes that M is counted per [default: the page_bytes column, else 4096]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub page_bytes: Option<f64>,
    /// How the constants are found
    #[arg(long, value_enum, default_value_t, conflicts_with = "l0")]
    pub method: FitMethod,
    /// Score this l0 instead of fitting
    #[arg(long, value_name = "NS", requires = "lm", value_parser = not_negative, allow_negative_numbers = true)]
    pub l0: Option<f64>,
    /// Score this lm instead of fitting
    #[arg(long, value_name = "NS", requires = "l0", value_parser = not_negative, allow_negative_numbers = true)]
    pub lm: Option<f64>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum FitMethod {
    /// Least squares on the relative error, with l0, lm >= 0
    #[default]
    Relative,
    /// Through the first two points, as the Fast & Safe paper did
    TwoPoint,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Regime {
    /// T = p / (l0 + M·lm)
    #[default]
    Translation,
    /// Gbps = 8·bytes·S / C
    Cpu,
}

#[derive(Args)]
pub struct ReportArgs {
    /// Run folders or CSVs; several are laid over each other [default: the newest run under results/]
    #[arg(value_name = "RUN|CSV")]
    pub inputs: Vec<PathBuf>,
    /// An .html file or a folder; only an earlier report is replaced [default: report.html in the run's folder, or here for anything but one run]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Add a table that says of each mode and load whether it costs more than this
    #[arg(long, value_name = "PCT%", value_parser = budget, allow_hyphen_values = true)]
    pub budget: Option<f64>,
    /// Print the headline and the findings as JSON; the page is then written only with --out
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub view: ViewArgs,
}

/// What `report` and `export` show of their input.
#[derive(Args)]
pub struct ViewArgs {
    #[command(flatten)]
    pub narrowing: WhereArg,
    /// Lead with this column [default: the experiment's metric]
    #[arg(long, value_name = "COLUMN")]
    pub metric: Option<String>,
    #[command(flatten)]
    pub baseline: BaselineArg,
    /// Leave out host names, users and addresses
    #[arg(long, alias = "anonymize")]
    pub anonymise: bool,
    #[command(flatten)]
    pub columns: ColumnArgs,
}

#[derive(Args)]
pub struct ExportArgs {
    /// A run's folder or a CSV [default: the newest run under results/]
    #[arg(value_name = "RUN|CSV")]
    pub input: Option<PathBuf>,
    /// The folder to write to; only an earlier export's files are replaced
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// For the charts svg, pdf or png, and for the tables csv, parquet, tex or md
    #[arg(long = "format", value_name = "LIST", value_delimiter = ',', default_value = "svg,pdf,csv,tex", value_parser = format)]
    pub formats: Vec<Format>,
    /// The width in print, in in, cm, mm or pt; the type stays at 8 points
    #[arg(long, value_name = "LENGTH", default_value = "3.3in", allow_hyphen_values = true)]
    pub width: Width,
    #[command(flatten)]
    pub view: ViewArgs,
}

#[derive(Args)]
pub struct CompareArgs {
    /// The baseline: a run's folder, a CSV, or `published` for the paper's points of B's experiment
    pub a: PathBuf,
    /// What is set against it, likewise
    pub b: PathBuf,
    /// Exit with 0 only if such a fall is ruled out at every point of A; 1 if there is one, 2 if the data cannot tell. Repeatable; a bare percentage is about throughput
    #[arg(long, value_name = "[METRIC=]PCT%", value_parser = |text: &str| limit(text, percentage), allow_hyphen_values = true)]
    pub fail_below: Vec<(String, f64)>,
    /// The same for a rise, as in iotlb_misses_per_mib=10%
    #[arg(long, value_name = "[METRIC=]PCT%", value_parser = |text: &str| limit(text, budget), allow_hyphen_values = true)]
    pub fail_above: Vec<(String, f64)>,
    /// Set A's points on the first kernel against B's on the second; A and B may be one run
    #[arg(long, value_name = "OLD,NEW", value_parser = two_kernels)]
    pub kernels: Option<(String, String)>,
    #[command(flatten)]
    pub narrowing: WhereArg,
    #[command(flatten)]
    pub columns: ColumnArgs,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct MergeArgs {
    /// Run folders; a folder of runs stands for all of them
    #[arg(value_name = "RUN", required = true)]
    pub runs: Vec<PathBuf>,
    /// The merged run's folder
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Keep the runs' points apart by `testbed`, or by a label; other hardware or another source needs that
    #[arg(long = "factor", value_name = "testbed|LABEL", value_delimiter = ',', value_parser = label_key)]
    pub factors: Vec<String>,
    /// Move a run that is in DIR aside; nothing is deleted
    #[arg(long)]
    pub fresh: bool,
}

#[derive(Args)]
pub struct TrendArgs {
    /// Run folders or CSVs, each one night or build; a folder of runs stands for all of them
    #[arg(value_name = "RUN|CSV", required = true)]
    pub runs: Vec<PathBuf>,
    /// An .html file or a folder; only an earlier page is replaced [default: trend.html]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Name the runs by this label, and put them in its order if it is a date or a whole number [default: date, if all have it; else the time]
    #[arg(long, alias = "by", value_name = "KEY", value_parser = label_key)]
    pub label: Option<String>,
    /// Follow only these columns [default: throughput, misses, M, CPU, requests, packets and latency]
    #[arg(long = "metric", value_name = "COLUMN", value_delimiter = ',')]
    pub metrics: Vec<String>,
    #[command(flatten)]
    pub narrowing: WhereArg,
    #[command(flatten)]
    pub columns: ColumnArgs,
    /// Print the steps and slides as JSON; the page is then written only with --out
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct RecomputeArgs {
    /// A run's folder; its earlier records are kept [default: the newest run under results/]
    #[arg(value_name = "RUN")]
    pub run: Option<PathBuf>,
}

#[derive(Args)]
pub struct CountersArgs {
    /// The capture, or - for standard input
    pub file: PathBuf,
    /// A pcm-iio stack, such as "Socket0/PCIe1", or a perf PMU, such as dmar0 [default: the busiest]
    #[arg(long, conflicts_with = "device")]
    pub stack: Option<String>,
    /// Take the stack above this PCI device or root port
    #[arg(long, value_name = "BDF")]
    pub device: Option<PciAddress>,
    /// The goodput during the capture [default: the stack's inbound PCIe bytes]
    #[arg(long, value_name = "G", value_parser = positive, allow_negative_numbers = true)]
    pub gbps: Option<f64>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    pub testbed: TestbedArg,
    /// Take the hosts from a run that still holds them, and set aside a journal that cannot be undone in full
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub logins: LoginsArg,
}

#[derive(Args)]
pub struct PresetsArgs {
    /// Print this one's file
    pub name: Option<String>,
}

#[derive(Args)]
pub struct WhereArg {
    /// Keep only the points with this setting
    #[arg(long = "where", value_name = "KEY=V[,V...]", value_parser = key_value)]
    pub filters: Vec<(String, String)>,
}

impl WhereArg {
    pub fn to_filters(&self) -> Vec<Filter> {
        self.filters.iter().map(|(key, wanted)| Filter::new(key, wanted)).collect()
    }
}

#[derive(Args)]
pub struct CalibrateArgs {
    /// A run's folder or a CSV
    #[arg(value_name = "RUN|CSV")]
    pub input: PathBuf,
    /// The machine file to write; it must not exist yet
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// The preset that gives what the data cannot pin down [default: the one that fits best]
    #[arg(long, value_name = "PRESET")]
    pub base: Option<String>,
    #[command(flatten)]
    pub narrowing: WhereArg,
    #[command(flatten)]
    pub columns: ColumnArgs,
}

#[derive(Args)]
pub struct ValidateArgs {
    /// Bundled experiments [default: all that have published points]
    #[arg(value_name = "EXPERIMENT")]
    pub experiments: Vec<String>,
    /// Only the points of this preset; or those of a machine file's `base`, simulated on that file
    #[arg(long, value_name = "sim:PRESET|sim:FILE")]
    pub testbed: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum VmCommand {
    /// Start the guests, building their image first if need be
    Up {
        /// Which guests: vm, vm:server, vm:amd, vm:arm or vm:nested
        #[arg(default_value = "vm", value_parser = guest_kind)]
        guests: GuestKind,
    },
    /// Stop the guests and discard their disks
    Down,
    /// Open a shell on a guest, or run a command there
    Ssh {
        #[arg(value_parser = PossibleValuesParser::new(["dut", "generator"]).try_map(|name| name.parse::<Role>()))]
        guest: Role,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

pub fn definition() -> clap::Command {
    Cli::command().mut_subcommand("run", |run| run.after_help(factor::help()))
}

pub fn parse() -> Cli {
    Cli::from_arg_matches(&definition().get_matches()).unwrap_or_else(|error| error.exit())
}
