//! A host that answers from a script, for faults that no guest shows.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use async_trait::async_trait;
use indexmap::IndexMap;
use iommu_lab_types::Role;

use super::{Command, Output, Shell};
use crate::base::error::RunError;
use crate::config::HostConfig;
use crate::host::Host;

pub const MENU: &str =
    "save_env next_entry\nmenuentry 'Debian' {\n linux /vmlinuz-6.1.0 ro\n}\nsource $prefix/custom.cfg";
const DEFAULT_CMDLINE: &str = "BOOT_IMAGE=/vmlinuz-6.1.0 ro";

/// Output as the hosts' scripts print it.
pub fn sections(answers: &[(&str, &str)]) -> String {
    answers.iter().map(|(name, text)| format!("\n@@ {name}\n{text}\n")).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnReboot {
    Boots,
    /// Our entry fails, and the default comes up.
    FallsBack,
    /// Something on the host has the last word on the command line.
    DropsAParameter,
    StaysUp,
    StaysAway,
    /// It comes up, and takes none of our keys.
    LocksUsOut,
    /// Meanwhile the jump host goes down.
    LosesItsRoute,
}

/// A Xeon with a ConnectX and GRUB, until a test changes that.
pub struct Stage {
    /// The sections of all the scripts that only look; their names do not clash.
    pub answers: IndexMap<&'static str, String>,
    pub on_reboot: OnReboot,
    /// Given in turn when the boot id is asked for, before the true one.
    pub early_boot_ids: VecDeque<String>,
    pub armed: Option<String>,
    pub journal: String,
    pub log: Vec<Command>,
    /// Once this file exists, a host that was away has booted its default.
    pub power_switch: Option<PathBuf>,
    /// What the next orders to reboot are refused with.
    pub reboot_refusals: VecDeque<&'static str>,
    is_away: bool,
}

#[derive(Clone)]
pub struct Scripted(Rc<RefCell<Stage>>);

impl Scripted {
    pub fn new(number: u8) -> Self {
        let answers = [
            ("boot_id", &*format!("{:08}-0000-0000-0000-00000000000{number}", 0)),
            ("kernel", "6.1.0"),
            ("cmdline", DEFAULT_CMDLINE),
            ("online", "0-3"),
            ("nic", "ens1"),
            ("driver", "driver: mlx5_core"),
            ("device", "/sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0"),
            ("acpi_tables", "APIC DMAR"),
            ("ssh_nics", "eno1"),
            ("tools", "ethtool flock ip iperf ping setsid ss taskset"),
            ("link", "2: ens1: <BROADCAST,UP> mtu 1500 minmtu 68 maxmtu 9978"),
            ("addresses", &format!("2: ens1 inet 10.0.0.{number}/24 scope global")),
            ("rings", "Pre-set maximums:\nRX: 8192\nCurrent hardware settings:\nRX: 1024"),
            ("iommu_group", "DMA-FQ"),
            ("flush_queue_configs", "/boot/config-6.1.0"),
            ("menu", MENU),
            ("environment_size", "1024"),
            ("file_system", "ext2"),
            ("checksum", "1a2b"),
        ]
        .map(|(name, text)| (name, text.to_owned()));
        let (early_boot_ids, armed, journal, log) = Default::default();
        let stage = Stage {
            answers: answers.into(),
            on_reboot: OnReboot::Boots,
            early_boot_ids,
            armed,
            journal,
            log,
            power_switch: None,
            reboot_refusals: VecDeque::new(),
            is_away: false,
        };
        Self(Rc::new(RefCell::new(stage)))
    }

    pub async fn host(&self, role: Role) -> Host {
        self.host_with(HostConfig::new(role, "lab".parse().unwrap(), "ens1".into())).await
    }

    pub async fn host_with(&self, config: HostConfig) -> Host {
        Host::connect(config, Box::new(self.clone())).await.unwrap()
    }

    pub fn stage(&self) -> RefMut<'_, Stage> {
        self.0.borrow_mut()
    }

    pub fn set(&self, section: &'static str, text: &str) {
        self.stage().answers.insert(section, text.into());
    }

    /// The purposes of the commands so far that change anything but our own lock and journal.
    pub fn changes(&self) -> Vec<&'static str> {
        let changes = [
            "add the boot entry",
            "reboot",
            "change the NIC's settings",
            "resize the rings",
            "rebind the driver",
            "load a module",
        ];
        self.stage()
            .log
            .iter()
            .map(|command| command.purpose)
            .filter(|purpose| changes.contains(purpose))
            .collect()
    }
}

impl Stage {
    pub fn reboot(&mut self) {
        self.is_away =
            matches!(self.on_reboot, OnReboot::StaysAway | OnReboot::LocksUsOut | OnReboot::LosesItsRoute);
        if self.on_reboot != OnReboot::StaysUp {
            let entry = self.armed.take().and_then(|entry| match self.on_reboot {
                OnReboot::Boots => Some(entry),
                OnReboot::DropsAParameter => Some(entry.replace("'intel_iommu=on' ", "")),
                _ => None,
            });
            let line = entry.and_then(|entry| {
                Some(entry.lines().find_map(|line| line.trim().strip_prefix("linux "))?.replace('\'', ""))
            });
            self.answers["cmdline"] =
                line.map_or(DEFAULT_CMDLINE.into(), |line| format!("BOOT_IMAGE={line}"));
            self.answers["boot_id"].replace_range(..8, &format!("{:08}", self.log.len()));
        }
    }

    fn answer(&mut self, command: &Command) -> String {
        match command.purpose {
            "survey the host"
            | "read the NIC's settings"
            | "look at the boot loader"
            | "read the boot menu"
            | "look at the host"
            | "change the host's settings"
            | "look for work that blocks a reboot"
            | "list the logins" => {
                return sections(
                    &self.answers.iter().map(|(name, text)| (*name, text.as_str())).collect::<Vec<_>>(),
                );
            }
            "read the boot id" => {
                return self.early_boot_ids.pop_front().unwrap_or(self.answers["boot_id"].clone());
            }
            "read the boot entry" => return self.answers["entries"].clone(),
            "checksum a kernel" => return self.answers["checksum"].clone(),
            "read the journal" => return self.journal.clone(),
            "check the link" => return "ok".into(),
            "wait for the flows" => return "ready".into(),
            "write the journal" => self.journal.clone_from(&command.args[1]),
            "remove the journal" => self.journal.clear(),
            "add the boot entry" => self.armed = Some(command.args[0].clone()),
            "remove the boot entry" => self.armed = None,
            "reboot" => self.reboot(),
            _ => {}
        }
        String::new()
    }
}

#[async_trait(?Send)]
impl Shell for Scripted {
    async fn connect(&mut self) -> Result<()> {
        let mut stage = self.stage();
        if stage.power_switch.as_ref().is_some_and(|file| std::fs::remove_file(file).is_ok()) {
            stage.is_away = false;
        }
        match (stage.is_away, stage.on_reboot) {
            (false, _) => Ok(()),
            (true, OnReboot::LocksUsOut) => Err(RunError::LoginRefused("no key logs in".into()).into()),
            (true, OnReboot::LosesItsRoute) => Err(RunError::NoRoute("no jump host".into()).into()),
            (true, _) => Err(RunError::Disconnected("no answer".into()).into()),
        }
    }

    async fn run(&mut self, command: &Command) -> Result<Output> {
        self.connect().await?;
        if command.purpose == "reboot"
            && let Some(refusal) = self.stage().reboot_refusals.pop_front()
        {
            return Ok(Output { status: 1, stderr: refusal.into(), ..Output::default() });
        }
        let stdout = self.stage().answer(command);
        self.stage().log.push(command.clone());
        // A host can go silent before it has answered the order to reboot.
        self.connect().await?;
        Ok(Output { stdout, ..Output::default() })
    }
}
