//! The testbed file: which two hosts, and how to reach them.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_types::{Role, Value};
use strum::VariantNames;

use super::document::{Document, Entry};
use crate::base::diagnostic::Diagnostic;
use crate::factor::Kind;
use crate::shell::{Destination, expand_home};

pub(super) const TOP_KEYS: [&str; 4] = ["dut", "generator", "kernels", "allow_local_changes"];
const BOOT: Kind = Kind::OneOf(BootChoice::VARIANTS);
const COUNTERS: Kind = Kind::OneOf(CounterChoice::VARIANTS);
const BOOT_TIMEOUT: Kind = Kind::Duration { min: 1.0, max: 7200.0 };
/// Each with its kind, unless it is text, and its meaning.
pub(super) const HOST_KEYS: [(&str, Option<Kind>, &str); 15] = [
    ("ssh", None, "[user@]host[:port], or a Host of ~/.ssh/config"),
    ("nic", None, "The port under test; not a bond, bridge or VLAN above it"),
    ("address", None, "IPv4 with its prefix length; set for the run if the NIC has no address"),
    ("jump", None, "Jump hosts, the nearest first, with commas between"),
    ("identity_file", None, "The SSH key, relative to this file"),
    ("known_hosts", None, "The file of host keys, relative to this file"),
    ("counters", Some(COUNTERS), "What counts the DUT's IOTLB misses"),
    ("pcm_iio", None, "The path of pcm-iio on the DUT"),
    ("perf", None, "The path of perf on the DUT"),
    ("state_dir", None, "Holds the lock and the journal, so it must outlast a reboot"),
    ("sysfs_root", None, "Where the NIC's PCI device and the PMUs are looked up; for tests"),
    ("boot", Some(BOOT), "Through the host's own boot loader, or with kexec"),
    ("boot_timeout", Some(BOOT_TIMEOUT), "How long the host may stay away"),
    ("power_cycle", None, "A command for this machine that resets a host which stays away"),
    (
        "allow_local_changes",
        Some(Kind::Switch),
        "Allows host-wide changes to the machine that runs iommu-lab",
    ),
];

#[derive(Debug, Clone)]
pub struct TestbedConfig {
    pub dut: HostConfig,
    pub generator: HostConfig,
    /// Kernel releases by the names that the `kernel` factor uses.
    pub kernels: IndexMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct HostConfig {
    pub role: Role,
    pub ssh: Destination,
    /// Hosts to go through, the nearest first. Empty leaves it to SSH's configuration.
    pub jump: Vec<Destination>,
    pub nic: String,
    /// With its prefix length.
    pub address: Option<String>,
    pub identity_file: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    pub counters: CounterChoice,
    pub pcm_iio: String,
    pub perf: String,
    pub state_dir: String,
    pub sysfs_root: String,
    pub boot: BootChoice,
    pub boot_timeout: Duration,
    /// A shell command for this machine.
    pub power_cycle: Option<String>,
    pub allow_local_changes: bool,
    /// From the command line: reboot although others are logged in.
    pub ignore_logins: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum BootChoice {
    /// Through the firmware and the host's own boot loader.
    Auto,
    Kexec,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum CounterChoice {
    Auto,
    PcmIio,
    Perf,
    None,
}

impl TestbedConfig {
    pub fn ignoring_logins(mut self, ignore: bool) -> Self {
        (self.dut.ignore_logins, self.generator.ignore_logins) = (ignore, ignore);
        self
    }

    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&Document::read(path)?, path.parent().unwrap_or(Path::new("")))
    }

    /// Local paths are relative to `folder`.
    pub fn parse(document: &Document, folder: &Path) -> Result<Self> {
        let (mut dut, mut generator, mut kernels, mut allow_local_changes) =
            (None, None, IndexMap::new(), false);
        for entry in document.entries()? {
            match entry.key.as_str() {
                "dut" => dut = Some(HostConfig::parse(Role::Dut, &entry, folder)?),
                "generator" => generator = Some(HostConfig::parse(Role::Generator, &entry, folder)?),
                "kernels" => {
                    for kernel in entry.table_as_written()? {
                        kernels.insert(kernel.key.clone(), kernel.text()?);
                    }
                }
                "allow_local_changes" => {
                    allow_local_changes = entry.accept(Kind::Switch)? == Value::Bool(true)
                }
                key => return Err(entry.bad_key(Diagnostic::unknown("key", key, &TOP_KEYS))),
            }
        }
        let complete = |host: Option<HostConfig>, role: Role| {
            let missing =
                Diagnostic::new(format!("there is no [{role}] section"), "add one, with `ssh` and `nic`");
            let host = host.ok_or_else(|| document.mistake(None, missing))?;
            anyhow::Ok(HostConfig {
                allow_local_changes: host.allow_local_changes || allow_local_changes,
                ..host
            })
        };
        Ok(Self { dut: complete(dut, Role::Dut)?, generator: complete(generator, Role::Generator)?, kernels })
    }
}

impl HostConfig {
    pub fn new(role: Role, ssh: Destination, nic: String) -> Self {
        Self {
            role,
            ssh,
            jump: Vec::new(),
            nic,
            address: None,
            identity_file: None,
            known_hosts: None,
            counters: CounterChoice::Auto,
            pcm_iio: "pcm-iio".into(),
            perf: "perf".into(),
            state_dir: "/var/lib/iommu-lab".into(),
            sysfs_root: "/sys".into(),
            boot: BootChoice::Auto,
            power_cycle: None,
            // Server firmware can take ten minutes.
            boot_timeout: Duration::from_secs(15 * 60),
            allow_local_changes: false,
            ignore_logins: false,
        }
    }

    fn parse(role: Role, section: &Entry<'_>, folder: &Path) -> Result<Self> {
        let mut host = Self::new(role, Destination::default(), String::new());
        for entry in section.table()? {
            let checked = |is_valid: fn(&str) -> bool, expected: &str| {
                let text = entry.text()?.trim().to_owned();
                let diagnostic = Diagnostic::new(
                    format!("`{}` cannot be `{text}`", entry.key),
                    format!("expected {expected}"),
                );
                if is_valid(&text) { Ok(text) } else { Err(entry.bad_value(diagnostic)) }
            };
            let local_path = || anyhow::Ok(Some(folder.join(expand_home(&entry.text()?))));
            let remote_folder = || {
                checked(
                    |path| path.starts_with('/') && path.len() > 1,
                    "the absolute path of a folder on the host",
                )
            };
            let tool = || {
                checked(
                    |path| path.starts_with('/') || is_plain_name(path),
                    "a program's name, or its absolute path on the host",
                )
            };
            match entry.key.as_str() {
                key @ ("ssh" | "nic") if entry.text()?.is_empty() => {
                    let cure = "fill it in, or run `iommu-lab init --dut HOST --generator HOST`";
                    return Err(entry.bad_value(Diagnostic::new(format!("`{key}` is empty"), cure)));
                }
                "ssh" => {
                    host.ssh = entry.text()?.parse().map_err(|diagnostic| entry.bad_value(diagnostic))?
                }
                "jump" => {
                    host.jump = Destination::chain(&entry.text()?)
                        .map_err(|diagnostic| entry.bad_value(diagnostic))?
                }
                "boot" => host.boot = entry.accept(BOOT)?.as_name().unwrap_or(host.boot),
                "power_cycle" => {
                    host.power_cycle = Some(checked(|line| !line.is_empty(), "a shell command")?)
                }
                "nic" => host.nic = checked(is_plain_name, "an interface's name, as `ip link` shows it")?,
                "address" => {
                    host.address = Some(checked(
                        is_address,
                        "an IPv4 address with its prefix length, such as 10.0.0.1/24",
                    )?)
                }
                "identity_file" => host.identity_file = local_path()?,
                "known_hosts" => host.known_hosts = local_path()?,
                "counters" => {
                    host.counters = entry.accept(COUNTERS)?.as_name().unwrap_or(CounterChoice::Auto)
                }
                "pcm_iio" => host.pcm_iio = tool()?,
                "perf" => host.perf = tool()?,
                "state_dir" => host.state_dir = remote_folder()?,
                "sysfs_root" => host.sysfs_root = remote_folder()?,
                "boot_timeout" => {
                    let seconds = entry.accept(BOOT_TIMEOUT)?.as_f64();
                    host.boot_timeout = seconds.map_or(host.boot_timeout, Duration::from_secs_f64);
                }
                "allow_local_changes" => {
                    host.allow_local_changes = entry.accept(Kind::Switch)? == Value::Bool(true)
                }
                key => {
                    return Err(entry.bad_key(Diagnostic::unknown(
                        "key",
                        key,
                        &HOST_KEYS.map(|(name, ..)| name),
                    )));
                }
            }
        }
        for (key, value, example) in [("ssh", &host.ssh.host, "ada@server-a"), ("nic", &host.nic, "ens1f0")] {
            if value.is_empty() {
                return Err(section.bad_key(Diagnostic::new(
                    format!("[{role}] has no `{key}`"),
                    format!("add {key} = \"{example}\""),
                )));
            }
        }
        Ok(host)
    }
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
