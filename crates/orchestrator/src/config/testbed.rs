//! The testbed file: which hosts and devices, and how to reach them.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_types::catalogue::Kind;
use iommu_lab_types::{Role, Value};
use strum::VariantNames;

use super::Experiment;
use super::document::{Document, Entry};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::bad_input;
use crate::host::{BootChoice, CounterChoice, HostConfig, NO_NIC};
use crate::shell::{Destination, LoginSettings, expand_home};

pub(super) const TOP_KEYS: [&str; 5] =
    ["dut", "generator", "kernels", "open_firewall", "allow_local_changes"];
const BOOT: Kind = Kind::OneOf(BootChoice::VARIANTS);
const COUNTERS: Kind = Kind::OneOf(CounterChoice::VARIANTS);
const BOOT_TIMEOUT: Kind = Kind::Duration { min: 1.0, max: 7200.0 };
/// The keys of a host's section. Each has its kind, unless it is text, and its meaning.
pub(super) const HOST_KEYS: [(&str, Option<Kind>, &str); 20] = [
    ("ssh", None, "[user@]host[:port], or a Host of ~/.ssh/config"),
    ("local", Some(Kind::Switch), "In place of `ssh`: the host is the machine that runs iommu-lab"),
    ("nic", None, "The port under test; not a bond, bridge or VLAN above it"),
    ("disk", None, "The DUT's disk under test, by its serial number or its device file; it is only read"),
    ("allow_busy_disk", Some(Kind::Switch), "Lets a run read a disk that others use"),
    ("address", None, "IPv4 with its prefix length; set for the run if the NIC has no address"),
    ("jump", None, "Jump hosts, the nearest first, with commas between"),
    ("identity_file", None, "The SSH key, relative to this file"),
    ("known_hosts", None, "The file of host keys, relative to this file"),
    ("counters", Some(COUNTERS), "What counts the DUT's IOTLB misses"),
    (
        "stack",
        None,
        "The IIO stack above the device under test, such as Socket0/PCIe1, or CPU0/uncore_iio_4 for perf",
    ),
    ("pcm_iio", None, "The path of pcm-iio on the DUT"),
    ("perf", None, "The path of perf on the DUT"),
    ("state_dir", None, "Holds the lock and the journal, so it must outlast a reboot"),
    ("sysfs_root", None, "Where the NIC's PCI device and the PMUs are looked up; for tests"),
    ("boot", Some(BOOT), "Through the host's own boot loader, or with kexec"),
    ("boot_timeout", Some(BOOT_TIMEOUT), "How long the host may stay away"),
    ("power_cycle", None, "A command for this machine that resets a host which stays away"),
    ("open_firewall", Some(Kind::Switch), "Lets a run open its ports to the peer, for as long as it lasts"),
    (
        "allow_local_changes",
        Some(Kind::Switch),
        "Allows host-wide changes to the machine that runs iommu-lab",
    ),
];

#[derive(Debug, Clone)]
pub struct TestbedConfig {
    pub dut: HostConfig,
    /// Only the workloads of a NIC need one.
    pub generator: Option<HostConfig>,
    /// Kernel releases by the names that the `kernel` factor uses.
    pub kernels: IndexMap<String, String>,
}

impl TestbedConfig {
    pub fn ignoring_logins(mut self, ignore: bool) -> Self {
        for host in [&mut self.dut].into_iter().chain(&mut self.generator) {
            host.ignore_logins = ignore;
        }
        self
    }

    /// Returns the DUT, and then the generator if there is one.
    pub fn hosts(&self) -> impl Iterator<Item = &HostConfig> {
        [&self.dut].into_iter().chain(&self.generator)
    }

    /// Leaves out the device and the host that an experiment does not use, and fails if one that it uses is
    /// missing. Without an experiment, the NIC is the device under test wherever it can be.
    pub fn for_experiment(mut self, experiment: Option<&Experiment>) -> Result<Self> {
        let has_link = self.generator.is_some() && !self.dut.tests_a_disk();
        if experiment.map_or(!has_link, Experiment::tests_a_disk) {
            if self.dut.disk.is_none() {
                return Err(bad_input(
                    "this experiment reads a disk, and the testbed names none; add disk = \"SERIAL\" under [dut], with a serial number from `lsblk -do NAME,SERIAL`",
                ));
            }
            let dut = HostConfig { nic: NO_NIC.into(), address: None, open_firewall: false, ..self.dut };
            return Ok(Self { dut, generator: None, ..self });
        }
        if !has_link {
            return Err(bad_input(
                "this experiment sends traffic over a NIC, which takes `nic` under [dut] and a [generator] section in the testbed file; `disk_cost` and --set workload=disk test the disk",
            ));
        }
        if experiment.is_some() {
            self.dut.disk = None;
        }
        Ok(self)
    }

    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&Document::read(path)?, path.parent().unwrap_or(Path::new("")))
    }

    /// Paths of local files are taken relative to `folder`.
    pub fn parse(document: &Document, folder: &Path) -> Result<Self> {
        let mut dut = None;
        let mut generator = None;
        let mut kernels = IndexMap::new();
        let mut allow_local_changes = false;
        let mut open_firewall = false;
        for entry in document.entries()? {
            match entry.key.as_str() {
                "dut" => dut = Some(entry),
                "generator" => generator = Some(entry),
                "kernels" => {
                    for kernel in entry.table_as_written()? {
                        if TOP_KEYS.contains(&kernel.key.as_str()) {
                            let problem = format!("`{}` is under [kernels]", kernel.key);
                            return Err(kernel.bad_key(Diagnostic::new(
                                problem,
                                "move it to the top of the file, above every [section]",
                            )));
                        }
                        kernels.insert(kernel.key.clone(), kernel.text()?);
                    }
                }
                "allow_local_changes" => allow_local_changes = is_on(&entry)?,
                "open_firewall" => open_firewall = is_on(&entry)?,
                key => return Err(entry.bad_key(Diagnostic::unknown("key", key, &TOP_KEYS))),
            }
        }
        let complete = |section: Option<Entry<'_>>, role: Role| {
            let missing =
                Diagnostic::new(format!("there is no [{role}] section"), "add one, with `ssh` and `nic`");
            let section = section.ok_or_else(|| document.error_at(None, missing))?;
            // A host's own `open_firewall` overrules the one at the top.
            let defaults =
                HostConfig { open_firewall, ..HostConfig::new(role, Destination::default(), String::new()) };
            let mut host = parse_host(defaults, &section, folder)?;
            host.allow_local_changes |= allow_local_changes;
            anyhow::Ok(host)
        };
        let dut = complete(dut, Role::Dut)?;
        let is_alone = generator.is_none() && dut.disk.is_some();
        let generator = if is_alone { None } else { Some(complete(generator, Role::Generator)?) };
        Ok(Self { dut, generator, kernels })
    }
}

/// Reads the section `[dut]` or `[generator]`.
fn parse_host(mut host: HostConfig, section: &Entry<'_>, folder: &Path) -> Result<HostConfig> {
    let role = host.role;
    for entry in section.table()? {
        set_host_key(&mut host, &entry, folder)?;
    }
    if host.login.is_local {
        if !host.login.destination.host.is_empty() {
            let problem = format!("[{role}] has both `ssh` and `local`");
            return Err(section.bad_key(Diagnostic::new(problem, "keep the one that says where the host is")));
        }
        host.login = LoginSettings::local();
    }
    if host.nic.is_empty() && host.disk.is_some() {
        host.nic = NO_NIC.into();
    }
    let required = [("ssh", &host.login.destination.host, "ada@server-a"), ("nic", &host.nic, "ens1f0")];
    for (key, value, example) in required {
        if value.is_empty() {
            return Err(section.bad_key(Diagnostic::new(
                format!("[{role}] has no `{key}`"),
                format!("add {key} = \"{example}\"{}", alternative_to(key, role)),
            )));
        }
    }
    Ok(host)
}

/// Returns the words that offer another key in the place of a required one.
fn alternative_to(key: &str, role: Role) -> &'static str {
    match (key, role) {
        ("ssh", _) => ", or local = true for this machine",
        (_, Role::Dut) => ", or `disk` with a disk's serial number",
        (_, Role::Generator) => "",
    }
}

fn set_host_key(host: &mut HostConfig, entry: &Entry<'_>, folder: &Path) -> Result<()> {
    let bad_value = |diagnostic| entry.bad_value(diagnostic);
    let checked = |is_valid: fn(&str) -> bool, expected: &str| {
        let text = entry.text()?.trim().to_owned();
        if is_valid(&text) {
            return Ok(text);
        }
        let problem = format!("`{}` cannot be `{text}`", entry.key);
        Err(entry.bad_value(Diagnostic::new(problem, format!("expected {expected}"))))
    };
    let local_path = || anyhow::Ok(folder.join(expand_home(&entry.text()?)));
    let remote_folder = || {
        checked(|path| path.starts_with('/') && path.len() > 1, "the absolute path of a folder on the host")
    };
    let program = || {
        checked(
            |path| path.starts_with('/') || is_plain_name(path),
            "a program's name, or its absolute path on the host",
        )
    };
    match entry.key.as_str() {
        key @ ("ssh" | "nic" | "disk") if entry.text()?.is_empty() => {
            let cure = "fill it in, or run `iommu-lab init --dut HOST --generator HOST`";
            return Err(entry.bad_value(Diagnostic::new(format!("`{key}` is empty"), cure)));
        }
        "ssh" => host.login.destination = entry.text()?.parse().map_err(bad_value)?,
        "local" => host.login.is_local = is_on(entry)?,
        key @ ("disk" | "allow_busy_disk") if host.role == Role::Generator => {
            return Err(
                entry.bad_key(Diagnostic::new(format!("only the DUT has `{key}`"), "move it under [dut]"))
            );
        }
        "disk" => {
            let is_one_line = |text: &str| !text.is_empty() && !text.contains(char::is_control);
            host.disk = Some(checked(is_one_line, "a serial number, as `lsblk -do NAME,SERIAL` shows it")?);
        }
        "allow_busy_disk" => host.allow_busy_disk = is_on(entry)?,
        "jump" => host.login.jump = Destination::chain(&entry.text()?).map_err(bad_value)?,
        "identity_file" => host.login.identity_file = Some(local_path()?),
        "known_hosts" => host.login.known_hosts = Some(local_path()?),
        "nic" => host.nic = checked(is_plain_name, "an interface's name, as `ip link` shows it")?,
        "address" => {
            let expected = "an IPv4 address with its prefix length, such as 10.0.0.1/24";
            host.address = Some(checked(is_address, expected)?);
        }
        "counters" => host.counters = entry.accept(COUNTERS)?.as_name().unwrap_or(host.counters),
        "stack" => host.stack = Some(checked(|name| !name.is_empty(), "a name such as Socket0/PCIe1")?),
        "open_firewall" => host.open_firewall = is_on(entry)?,
        "pcm_iio" => host.pcm_iio = program()?,
        "perf" => host.perf = program()?,
        "state_dir" => host.state_dir = remote_folder()?,
        "sysfs_root" => host.sysfs_root = remote_folder()?,
        "boot" => host.boot = entry.accept(BOOT)?.as_name().unwrap_or(host.boot),
        "boot_timeout" => {
            let seconds = entry.accept(BOOT_TIMEOUT)?.as_f64();
            host.boot_timeout = seconds.map_or(host.boot_timeout, Duration::from_secs_f64);
        }
        "power_cycle" => host.power_cycle = Some(checked(|line| !line.is_empty(), "a shell command")?),
        "allow_local_changes" => host.allow_local_changes = is_on(entry)?,
        key => return Err(entry.bad_key(Diagnostic::unknown("key", key, &HOST_KEYS.map(|(name, ..)| name)))),
    }
    Ok(())
}

fn is_on(entry: &Entry<'_>) -> Result<bool> {
    Ok(entry.accept(Kind::Switch)? == Value::Bool(true))
}

fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn is_address(text: &str) -> bool {
    let is_prefix = |length: &str| {
        length.parse::<u8>().is_ok_and(|number| (1..=31).contains(&number) && number.to_string() == length)
    };
    text.split_once('/')
        .is_some_and(|(address, length)| address.parse::<Ipv4Addr>().is_ok() && is_prefix(length))
}
