//! One QEMU process.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use iommu_lab_types::Role;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use serde::{Deserialize, Serialize};

use super::hardware;
use super::image::Image;
use super::kind::GuestKind;
use crate::base::error::bad_input;
use crate::base::process::ProcessId;
use crate::base::{interrupt, text_file};
use crate::shell::quote;

/// The socket that joins the two NICs under test.
pub(super) const LINK: &str = "link.sock";
const CONSOLE_LIMIT_MIB: u64 = 1024;
const POLL: Duration = Duration::from_millis(20);
const PROCESS_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lifetime {
    ThisProcess,
    UntilStopped,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Guest {
    pub role: Role,
    #[serde(default)]
    pub kind: GuestKind,
    /// The port of 127.0.0.1 that leads to the guest's sshd.
    pub port: u16,
    process: Option<ProcessId>,
}

/// Names the files of the guest's disk, its console, QEMU's own messages, and the two ends of its monitor.
pub(super) fn files(role: Role) -> [String; 5] {
    ["qcow2", "console", "log", "monitor.in", "monitor.out"].map(|ending| format!("{role}.{ending}"))
}

/// Returns a shell command that presses the guest's reset button.
pub(super) fn reset_command(role: Role, folder: &Path) -> String {
    let [.., monitor_in, _] = files(role);
    format!("echo system_reset >{}", quote(&folder.join(monitor_in).to_string_lossy()))
}

/// Returns the last line on a guest's console. After a panic, that is its cause.
pub(super) fn last_words(role: Role, folder: &Path) -> String {
    let [_, console, ..] = files(role);
    let text = text_file::read(&folder.join(console), CONSOLE_LIMIT_MIB).unwrap_or_default();
    text.trim_end().lines().next_back().unwrap_or_default().to_owned()
}

impl Guest {
    /// Starts a guest. The DUT must start first, since it owns the link.
    pub async fn start(
        kind: GuestKind,
        role: Role,
        image: &Image,
        folder: &Path,
        lifetime: Lifetime,
    ) -> Result<Self> {
        let [disk, console, log, monitor_in, monitor_out] = files(role);
        mkfifo(&folder.join(monitor_in), Mode::S_IRWXU)?;
        File::create(folder.join(monitor_out))?;
        let overlay = Command::new("qemu-img")
            .args(["create", "-q", "-f", "qcow2", "-F", "raw", "-b"])
            .arg(image.file("disk.raw"))
            .arg(folder.join(&disk))
            .output()?;
        ensure!(
            overlay.status.success(),
            "qemu-img failed: {}",
            String::from_utf8_lossy(&overlay.stderr).trim()
        );
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let (serves_link, mac) = if role == Role::Dut { ("on", 1) } else { ("off", 2) };
        // `restrict` keeps the guests from reaching anything but each other. busybox's start-up takes the
        // guest's name from its serial number, and systemd from a credential.
        let options = format!(
            "-nodefaults -display none -m 1536 -smp 2 -smbios type=1,serial={role} \
             -smbios type=11,value=io.systemd.credential:system.hostname={role} \
             -drive file={disk},if=virtio -serial file:{console} -monitor pipe:{role}.monitor \
             -netdev user,id=management,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22 \
             -device virtio-net-pci,netdev=management,romfile= \
             -netdev stream,id=link,server={serves_link},addr.type=unix,addr.path={LINK} \
             -device e1000e,netdev=link,mac=52:54:00:00:01:0{mac},romfile="
        );
        let mut qemu = Command::new("setpriv");
        qemu.args([
            "--pdeathsig",
            if lifetime == Lifetime::ThisProcess { "KILL" } else { "clear" },
            kind.system().emulator().0,
        ]);
        qemu.args(hardware::machine(kind, role)).args(options.split(' '));
        qemu.args(hardware::nvme_disk(kind, role, folder)?);
        qemu.args(hardware::late_writer(kind, role));
        qemu.args(hardware::firmware(kind, role, image)?);
        qemu.args(own_options(role)?);
        // In a group of its own, Ctrl-C does not reach it before the guests are restored.
        qemu.current_dir(folder)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(folder.join(log))?);
        let guest = Self {
            role,
            kind,
            port,
            process: ProcessId::of(qemu.spawn().context("cannot start QEMU")?.id()),
        };

        let deadline = Instant::now() + PROCESS_LIMIT;
        while !folder.join(LINK).exists()
            && guest.is_running()
            && Instant::now() < deadline
            && interrupt::sleep(POLL).await.is_ok()
        {}
        guest.check_running(folder).map(|()| guest)
    }

    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(ProcessId::is_running)
    }

    pub fn check_running(&self, folder: &Path) -> Result<()> {
        if !self.is_running() {
            let [_, _, log, ..] = files(self.role);
            bail!(
                "the {}'s QEMU has ended (7.2 or later is needed): {}",
                self.role,
                fs::read_to_string(folder.join(log)).unwrap_or_default().trim()
            );
        }
        Ok(())
    }

    /// Kills the guest. Its disk is discarded, so there is nothing to shut down for.
    pub fn stop(&self) {
        let Some(process) = self.process.as_ref().filter(|process| process.is_running()) else { return };
        kill(Pid::from_raw(process.pid.cast_signed()), Signal::SIGKILL).ok();
        let deadline = Instant::now() + PROCESS_LIMIT;
        while process.is_running() && Instant::now() < deadline {
            thread::sleep(POLL);
        }
    }
}

/// Returns the user's further options for the DUT, which come last and so overrule ours.
fn own_options(role: Role) -> Result<Vec<String>> {
    let line = env::var("IOMMU_LAB_VM_OPTIONS").ok().filter(|_| role == Role::Dut).unwrap_or_default();
    shlex::split(&line).ok_or_else(|| bad_input("IOMMU_LAB_VM_OPTIONS has a quote that is not closed"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consoles_last_line_is_given_without_its_escapes() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("dut.console"), b"\xff\r\n\x1b[2Jend Kernel panic: no timer\r\n\r\n")
            .unwrap();
        let words = Role::BOTH.map(|role| last_words(role, folder.path()));
        assert_eq!(words, ["end Kernel panic: no timer", ""]);
    }
}
