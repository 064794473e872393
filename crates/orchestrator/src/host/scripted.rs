//! A host that exists only in memory, to test faults that no guest shows.
//!
//! It knows a command by its script, and panics on a script that it does not know. So a test cannot pass
//! because some new command was answered with an empty success.

use std::cell::{RefCell, RefMut};
use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use async_trait::async_trait;
use indexmap::IndexMap;
use iommu_lab_types::Role;
use itertools::Itertools;

use super::{Host, HostConfig, scripts};
use crate::base::error::RunError;
use crate::shell::testing::sections;
use crate::shell::{Command, Output, Shell};

pub const MENU: &str =
    "save_env next_entry\nmenuentry 'Debian' {\n linux /vmlinuz-6.1.0 ro\n}\nsource $prefix/custom.cfg";
const DEFAULT_CMDLINE: &str = "BOOT_IMAGE=/vmlinuz-6.1.0 ro";

/// What the host does when it is told to reboot.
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

/// A command that changes something other than our own lock, journal and jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    AddBootEntry,
    Reboot,
    ConfigureNic,
    ResizeRing,
    RebindDriver,
    WriteKnobs,
    UnloadModule,
}

/// A Xeon with a ConnectX and GRUB, until a test changes that. Its NIC and its knobs ignore changes.
pub struct HostState {
    /// The sections that the reading scripts print, by name. Each such script is given all of them.
    pub answers: IndexMap<&'static str, String>,
    pub on_reboot: OnReboot,
    /// These are given in turn when the boot id is asked for, before the true one.
    pub early_boot_ids: VecDeque<String>,
    /// The boot entry that is chosen for the next boot.
    pub armed: Option<String>,
    /// The text of the journal, which is empty if there is none.
    pub journal: String,
    /// Once this file exists, a host that was away has booted its default.
    pub power_switch: Option<PathBuf>,
    /// The next orders to reboot are refused with these messages.
    pub reboot_refusals: VecDeque<&'static str>,
    /// These are given in turn when the jobs of its start-up are listed, and then none.
    pub startup_jobs: VecDeque<&'static str>,
    pub absent_modules: Vec<&'static str>,
    /// The changes so far, each with its command's arguments.
    changes: Vec<(Change, Vec<String>)>,
    /// The output of scripts of the higher layers, by script.
    taught: HashMap<&'static str, String>,
    boots: u32,
    is_away: bool,
}

/// Its clones share one state, so that a test can keep one while a `Host` has the other.
#[derive(Clone)]
pub struct ScriptedHost(Rc<RefCell<HostState>>);

impl ScriptedHost {
    /// Hosts with different numbers have different boot ids and addresses.
    pub fn new(number: u8) -> Self {
        let answers = [
            ("boot_id", &*format!("00000000-0000-0000-0000-00000000000{number}")),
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
        Self(Rc::new(RefCell::new(HostState {
            answers: answers.into(),
            on_reboot: OnReboot::Boots,
            early_boot_ids: VecDeque::new(),
            armed: None,
            journal: String::new(),
            power_switch: None,
            reboot_refusals: VecDeque::new(),
            startup_jobs: VecDeque::new(),
            absent_modules: Vec::new(),
            changes: Vec::new(),
            taught: HashMap::new(),
            boots: 0,
            is_away: false,
        })))
    }

    pub async fn host(&self, role: Role) -> Host {
        self.host_with(HostConfig::new(role, "lab".parse().unwrap(), "ens1".into())).await
    }

    pub async fn host_with(&self, config: HostConfig) -> Host {
        Host::connect(config, Box::new(self.clone()), []).await.unwrap()
    }

    pub fn state(&self) -> RefMut<'_, HostState> {
        self.0.borrow_mut()
    }

    /// Sets what the reading scripts print in one section.
    pub fn set(&self, section: &'static str, text: &str) {
        self.state().answers.insert(section, text.into());
    }

    /// Makes a script of a higher layer known. It succeeds, and prints `stdout`.
    pub fn teach(&self, script: &'static str, stdout: &str) {
        self.state().taught.insert(script, stdout.into());
    }

    /// Returns the changes so far, in their order.
    pub fn changes(&self) -> Vec<Change> {
        self.state().changes.iter().map(|(change, _)| *change).collect()
    }

    /// Returns the arguments of each change of one kind so far.
    pub fn arguments_of(&self, kind: Change) -> Vec<Vec<String>> {
        let state = self.state();
        state.changes.iter().filter(|(change, _)| *change == kind).map(|(_, args)| args.clone()).collect()
    }
}

impl HostState {
    pub fn reboot(&mut self) {
        self.is_away =
            matches!(self.on_reboot, OnReboot::StaysAway | OnReboot::LocksUsOut | OnReboot::LosesItsRoute);
        if self.on_reboot == OnReboot::StaysUp {
            return;
        }
        let entry = match (self.armed.take(), self.on_reboot) {
            (Some(entry), OnReboot::Boots) => entry,
            (Some(entry), OnReboot::DropsAParameter) => entry.replace("'intel_iommu=on' ", ""),
            _ => String::new(),
        };
        self.answers["cmdline"] = match entry.lines().find_map(|line| line.trim().strip_prefix("linux ")) {
            Some(line) => format!("BOOT_IMAGE={}", line.replace('\'', "")),
            None => DEFAULT_CMDLINE.into(),
        };
        self.boots += 1;
        self.answers["boot_id"].replace_range(..8, &format!("{:08}", self.boots));
    }

    /// Returns every section, as a reading script prints them.
    pub fn all_sections(&self) -> String {
        sections(&self.answers.iter().map(|(name, text)| (*name, text.as_str())).collect::<Vec<_>>())
    }

    fn answer(&mut self, command: &Command) -> Output {
        let args = &command.args;
        let mut output = Output::default();
        let mut change = None;
        match command.script() {
            scripts::SURVEY
            | scripts::SURVEY_BOOT
            | scripts::READ_NIC
            | scripts::GRUB_READ_MENU
            | scripts::LIST_LOGINS
            | scripts::LIST_FIREWALLS
            | scripts::TRY_TOOLS
            | scripts::LIST_REBOOT_BLOCKERS => output.stdout = self.all_sections(),
            scripts::READ_BOOT_ID => {
                output.stdout = self.early_boot_ids.pop_front().unwrap_or(self.answers["boot_id"].clone());
            }
            scripts::SYSTEMD_BOOT_READ_ENTRY => output.stdout = self.answers["entries"].clone(),
            scripts::CHECKSUM_KERNEL => output.stdout = self.answers["checksum"].clone(),
            scripts::LIST_STARTUP_JOBS => {
                output.stdout = self.startup_jobs.pop_front().unwrap_or_default().into()
            }
            scripts::LIST_ABSENT_MODULES => {
                output.stdout =
                    args.iter().filter(|name| self.absent_modules.contains(&name.as_str())).join("\n");
            }
            scripts::CHECK_LINK => output.stdout = "ok".into(),
            // The host is idle, has no sockets and no tuning, and has every module loaded.
            scripts::LIST_TASKS
            | scripts::LIST_SOCKETS
            | scripts::READ_HOST_SNAPSHOT
            | scripts::READ_NIC_SNAPSHOT
            | scripts::MODULE_IS_LOADED => {}
            // Its lock is free, and its jobs print nothing.
            scripts::TAKE_LOCK
            | scripts::RELEASE_LOCK
            | scripts::START_JOBS
            | scripts::STOP_JOBS
            | scripts::FORGET_PATH_MTUS => {}

            scripts::READ_JOURNAL => output.stdout = self.journal.clone(),
            scripts::WRITE_JOURNAL => self.journal.clone_from(&args[1]),
            scripts::REMOVE_JOURNAL => self.journal.clear(),

            scripts::KNOBS => {
                output.stdout = self.all_sections();
                change = (args[0] == "write").then_some(Change::WriteKnobs);
            }
            scripts::CHANGE_NIC => change = Some(Change::ConfigureNic),
            scripts::RESIZE_RX_RING => change = Some(Change::ResizeRing),
            scripts::REBIND_DRIVER => change = Some(Change::RebindDriver),
            scripts::UNLOAD_MODULE => change = Some(Change::UnloadModule),

            scripts::GRUB_ARM | scripts::SYSTEMD_BOOT_ARM | scripts::KEXEC_ARM => {
                self.armed = Some(args[0].clone());
                change = Some(Change::AddBootEntry);
            }
            scripts::GRUB_DISARM | scripts::SYSTEMD_BOOT_DISARM | scripts::KEXEC_DISARM => self.armed = None,
            scripts::REBOOT => match self.reboot_refusals.pop_front() {
                Some(refusal) => output = Output { status: 1, stderr: refusal.into(), ..output },
                None => {
                    self.reboot();
                    change = Some(Change::Reboot);
                }
            },

            script => match self.taught.get(script) {
                Some(stdout) => output.stdout.clone_from(stdout),
                None => panic!("the scripted host does not know the script to {}", command.purpose),
            },
        }
        if let Some(change) = change {
            assert!(!self.journal.is_empty(), "{change:?} came before the journal");
            self.changes.push((change, args.clone()));
        }
        output
    }
}

#[async_trait(?Send)]
impl Shell for ScriptedHost {
    async fn connect(&mut self) -> Result<()> {
        let mut state = self.state();
        if state.power_switch.as_ref().is_some_and(|file| std::fs::remove_file(file).is_ok()) {
            state.is_away = false;
        }
        if !state.is_away {
            return Ok(());
        }
        let error = match state.on_reboot {
            OnReboot::LocksUsOut => RunError::LoginRefused("no key logs in".into()),
            OnReboot::LosesItsRoute => RunError::NoRoute("no jump host".into()),
            _ => RunError::Disconnected("no answer".into()),
        };
        Err(error.into())
    }

    async fn run(&mut self, command: &Command) -> Result<Output> {
        self.connect().await?;
        let output = self.state().answer(command);
        // A host can go silent before it has answered the order to reboot.
        self.connect().await?;
        Ok(output)
    }
}

mod tests {
    use super::*;

    #[tokio::test]
    #[should_panic(expected = "does not know the script")]
    async fn an_unknown_script_fails_the_test_even_under_a_known_description() {
        let mut host = ScriptedHost::new(1).host(Role::Dut).await;
        // The caller ignores the outcome, as some do. That must not hide the failure.
        _ = host.attempt(Command::new("read the boot id", "uname")).await;
    }

    #[tokio::test]
    async fn the_script_decides_the_answer_and_the_description_does_not() {
        let scripted = ScriptedHost::new(1);
        scripted.teach("uname", "Linux");
        let mut host = scripted.host(Role::Dut).await;
        let boot_id = host.run(Command::new("reboot", scripts::READ_BOOT_ID)).await.unwrap();
        assert_eq!(boot_id, host.machine.boot_id);
        assert_eq!(host.run(Command::new("reboot", "uname")).await.unwrap(), "Linux");
        assert_eq!(scripted.changes(), []);
    }

    #[tokio::test]
    #[should_panic(expected = "ResizeRing came before the journal")]
    async fn a_change_without_a_journal_fails_the_test() {
        let mut host = ScriptedHost::new(1).host(Role::Dut).await;
        _ = host.nic().resize_rx_ring(1024, 512).await;
    }
}
