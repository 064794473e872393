//! Trials whose raw files are made up, so that every figure can be worked out by hand.

mod collectors;
mod damage;
mod delays;
mod goodput;
mod rejections;

use std::net::Ipv4Addr;

use indexmap::IndexMap;
use iommu_lab_types::{Role, Source, Value};

use super::file_names::{Moment, Stream};
use super::setup::{CollectorSetup, Connections, HostSetup, ProgramRun, Programs, TrafficSetup};
use super::*;
use crate::shell::Sections;

/// The window has this many steps of one second.
const STEPS: usize = 4;
/// The bytes a second of 1 Gbps.
const GIGABIT: u64 = 125_000_000;

/// What a host counts in one second.
#[derive(Clone, Default)]
struct Counts {
    /// The bytes received and acknowledged on each TCP socket.
    sockets: Vec<(u64, u64)>,
    /// The NIC's bytes and packets.
    nic_rx: (u64, u64),
    nic_tx: (u64, u64),
    loopback_packets: u64,
    datagrams_read: u64,
    datagrams_sent: u64,
    retransmits: u64,
    nic_drops: u64,
    /// How many of each second's 100 ticks each of two CPUs is idle.
    idle_ticks: [u64; 2],
    collector_lines: u64,
    server_lines: u64,
}

/// A host's counts in each step, and further sections of its snapshots.
struct Timeline {
    steps: Vec<Counts>,
    /// Gives sections for the snapshot of this index, which replace those of the same name.
    extra: fn(usize) -> String,
}

impl Timeline {
    fn steady(counts: Counts) -> Self {
        Self { steps: vec![counts; STEPS], extra: |_| String::new() }
    }

    fn snapshot(&self, index: usize) -> String {
        let total = |count: &dyn Fn(&Counts) -> u64| self.steps[..index].iter().map(count).sum::<u64>();
        let socket = |port: usize| {
            let received = total(&|counts| counts.sockets[port].0);
            let acked = total(&|counts| counts.sockets[port].1);
            format!(
                "0 0 10.0.0.1:5201 10.0.0.2:{port}\n\t cubic bytes_acked:{acked} bytes_received:{received}\n"
            )
        };
        let nic = format!(
            "eth0: {} {} 0 0 0 0 0 0 {} {}\n",
            total(&|counts| counts.nic_rx.0),
            total(&|counts| counts.nic_rx.1),
            total(&|counts| counts.nic_tx.0),
            total(&|counts| counts.nic_tx.1),
        );
        let cpu = |cpu: usize| {
            let idle = total(&|counts| counts.idle_ticks[cpu]);
            format!("cpu{cpu} {} 0 0 {idle} 0 0 0 0\n", 100 * index as u64 - idle)
        };
        let protocols = format!(
            "Tcp: RetransSegs\nTcp: {}\nUdp: InDatagrams OutDatagrams\nUdp: {} {}\n",
            total(&|counts| counts.retransmits),
            total(&|counts| counts.datagrams_read),
            total(&|counts| counts.datagrams_sent),
        );
        let clocks = format!("{}.0\n{}.00 0", 1_000_000 + index, 500 + index);
        let loopback = format!("lo: 0 {} 0 0 0 0 0 0 0 0\n", total(&|counts| counts.loopback_packets));
        let sections = [
            ("collector_lines", total(&|counts| counts.collector_lines).to_string()),
            ("before", clocks.clone()),
            ("sockets", (0..self.steps[0].sockets.len()).map(socket).collect()),
            ("interfaces", loopback + &nic),
            ("counts", protocols + &cpu(0) + &cpu(1) + &nic),
            ("after", clocks),
            ("statistics", format!("rx_queue_0_drops: {}", total(&|counts| counts.nic_drops))),
            ("server_lines", total(&|counts| counts.server_lines).to_string()),
            ("ended", String::new()),
        ];
        sections.map(|(name, text)| Sections::write(name, &text)).concat() + &(self.extra)(index)
    }
}

struct Trial {
    point: Settings,
    setup: TrialSetup,
    dut: Timeline,
    generator: Timeline,
    /// The files besides the snapshots.
    files: RawFiles,
}

impl Trial {
    /// The DUT receives 1 Gbps on each of two connections, and its NIC counts 4% more for the headers.
    fn tcp() -> Self {
        let dut = Counts {
            sockets: vec![(GIGABIT, 0); 2],
            nic_rx: (260_000_000, 199_000),
            nic_tx: (1_000_000, 15_625),
            idle_ticks: [75, 25],
            ..Counts::default()
        };
        let mut trial =
            Self::new(GoodputSource::TcpSockets, dut, Counts { idle_ticks: [90, 90], ..Counts::default() });
        trial.setup.traffic.connections = Some(Connections { count: 2, counted_on: Role::Dut });
        trial.setup.traffic.bulk_flows = 2;
        trial
    }

    /// The generator sends 125,000 datagrams of 1,000 bytes a second, and the DUT reads 100,000 of them.
    fn udp() -> Self {
        let dut = Counts { datagrams_read: 100_000, nic_rx: (104_200_000, 100_000), ..Counts::default() };
        let generator =
            Counts { datagrams_sent: 125_000, nic_tx: (130_250_000, 125_000), ..Counts::default() };
        let mut trial = Self::new(GoodputSource::Datagrams { bytes: 1000 }, dut, generator);
        trial.setup.traffic.bulk_flows = 1;
        trial
    }

    /// A user's own client, which prints this JSON, with the traffic of `tcp`.
    fn own_client(json: &str) -> Self {
        let mut trial = Self::tcp().with("workload", Value::text("command"));
        trial.setup.traffic.goodput = GoodputSource::ClientOrSockets;
        trial.setup.traffic.connections = None;
        trial.setup.programs.meters = vec![trial.program(Role::Generator, "meter", json)];
        trial
    }

    fn new(goodput: GoodputSource, dut: Counts, generator: Counts) -> Self {
        let host = |number: u8| HostSetup {
            boot_id: number.to_string(),
            controller_pid: None,
            nic: "eth0".into(),
            driver: "veth".into(),
            address: Ipv4Addr::new(10, 0, 0, number),
            mtu: 1500,
            iommu: None,
            kernel_variant: None,
            is_bypassed: false,
            sender_spins: false,
            workload_cpus: vec![0, 1],
            cpus_in_use: None,
            top_core_khz: None,
        };
        let traffic = TrafficSetup {
            goodput,
            connections: None,
            bulk_flows: 0,
            has_side_traffic: false,
            counts_closed_sockets: false,
            path_mtu: 1500,
        };
        let setup = TrialSetup {
            source: Source::Measured,
            load: Settings::new(),
            traffic,
            link_speed: None,
            dut: host(1),
            generator: Some(host(2)),
            programs: Programs::default(),
            collectors: Vec::new(),
            no_counters_cause: None,
            keeps_series: true,
            details: Facts::new(),
            warnings: Vec::new(),
            files: IndexMap::new(),
        };
        Self {
            point: Settings::new(),
            setup,
            dut: Timeline::steady(dut),
            generator: Timeline::steady(generator),
            files: RawFiles::default(),
        }
    }

    fn with(mut self, factor: &str, value: Value) -> Self {
        self.point.insert(factor.into(), value);
        self
    }

    /// Changes the DUT's counts in every step.
    fn on_dut(mut self, change: impl Fn(&mut Counts)) -> Self {
        self.dut.steps.iter_mut().for_each(change);
        self
    }

    fn with_file(mut self, name: &str, text: &str) -> Self {
        self.files.insert(name.into(), text.into());
        self
    }

    fn with_collector(mut self, name: &str) -> Self {
        self.setup.collectors.push(CollectorSetup { name: name.into(), facts: Facts::new(), failure: None });
        self
    }

    /// Stores the output of a program that ended well.
    fn program(&mut self, role: Role, job: &str, stdout: &str) -> ProgramRun {
        self.files.insert(file_names::job(role, job, Stream::Stdout), stdout.into());
        ProgramRun { role, job: job.into(), exit_status: Some("0".into()) }
    }

    fn raw_files(&self) -> RawFiles {
        let mut files = self.files.clone();
        for (role, timeline) in [(Role::Dut, &self.dut), (Role::Generator, &self.generator)] {
            for index in 0..=timeline.steps.len() {
                let moment = match index {
                    0 => Moment::Open,
                    _ if index == timeline.steps.len() => Moment::Close,
                    _ => Moment::Within,
                };
                files.append(file_names::snapshots(role, moment), &timeline.snapshot(index));
            }
        }
        self.setup.clone().store(&mut files).unwrap();
        files
    }

    #[track_caller]
    fn accepted(&self) -> Figures {
        let figures = derive(&self.point, &self.raw_files()).unwrap();
        assert_eq!(figures.rejection, None);
        figures
    }

    #[track_caller]
    fn rejection(&self) -> Rejection {
        let figures = derive(&self.point, &self.raw_files()).unwrap();
        assert_eq!(figures.metrics, Metrics::new());
        assert!(!figures.files.has(file_names::SERIES));
        figures.rejection.unwrap()
    }
}

impl Figures {
    #[track_caller]
    fn assert_has(&self, expected: &[(&str, f64)]) {
        for (name, expected) in expected {
            let found = self.metrics.get(*name).unwrap_or_else(|| panic!("no {name} in {self:?}"));
            assert!((found - expected).abs() <= expected.abs() * 1e-9, "{name} is {found}, not {expected}");
        }
    }

    #[track_caller]
    fn assert_lacks(&self, name: &str, warning: &str) {
        assert_eq!(self.metrics.get(name), None);
        assert!(self.warnings.iter().any(|text| text.contains(warning)), "{:?}", self.warnings);
    }

    /// Returns a column of the series.
    fn series(&self, name: &str) -> Vec<f64> {
        let mut reader = csv::Reader::from_reader(self.files.text(file_names::SERIES).as_bytes());
        let rows = reader.deserialize::<IndexMap<String, String>>();
        rows.map(|row| row.unwrap()[name].parse().unwrap()).collect()
    }
}
