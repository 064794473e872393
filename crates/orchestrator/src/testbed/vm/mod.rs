//! The `vm` testbed: two QEMU guests, handed to the SSH testbed like any other hosts.

mod hardware;
mod image;
mod kind;
mod qemu;

use std::fs::{self, File};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, bail};
use hardware::{DISK_FILE, DISK_SERIAL, TRACE};
use image::Image;
use iommu_lab_types::Role;
use nix::sys::stat::Mode;
use qemu::{Guest, Lifetime};
use tempfile::TempDir;
use tokio::time::Instant;

use crate::base::each_host::try_on_each;
use crate::base::error::{bad_input, is_disconnection};
use crate::base::{cache, interrupt, ui};
use crate::config::TestbedConfig;
use crate::host::HostConfig;
use crate::shell::{Shell, Ssh};

pub use kind::GuestKind;

const GUESTS_FILE: &str = "guests.json";
const TESTBED_FILE: &str = "testbed.toml";

pub struct Guests {
    folder: PathBuf,
    guests: Vec<Guest>,
    /// The folder of guests that last only as long as this value.
    scratch: Option<TempDir>,
}

/// Returns the folder of the guests that `vm up` keeps.
fn kept_folder() -> Result<PathBuf> {
    env::var_os("IOMMU_LAB_VM_DIR")
        .map_or_else(|| Ok(cache::folder()?.join("guests")), |folder| Ok(std::path::absolute(folder)?))
}

impl Guests {
    /// Returns the guests that `vm up` keeps, if any still runs.
    pub fn kept() -> Result<Option<Self>> {
        let folder = kept_folder()?;
        let guests: Vec<Guest> = fs::read(folder.join(GUESTS_FILE))
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default();
        Ok(guests.iter().any(Guest::is_running).then(|| Self { folder, guests, scratch: None }))
    }

    /// Returns the kept guests if they are of this kind. Otherwise it starts new ones, which end with this
    /// value or this process.
    pub async fn for_one_run(kind: GuestKind) -> Result<Self> {
        match Self::kept()? {
            Some(kept) if kept.kind() == kind => return kept.ready().await,
            Some(kept) => {
                ui::note(format_args!("`vm up` keeps {}, so {kind} gets guests of its own", kept.kind()))
            }
            None => {}
        }
        let image = Image::cached(kind.system(), &cache::folder()?).await?;
        let scratch = tempfile::Builder::new().prefix("iommu-lab-guests-").tempdir()?;
        Self { folder: scratch.path().to_owned(), guests: Vec::new(), scratch: Some(scratch) }
            .start(kind, &image, Lifetime::ThisProcess)
            .await
    }

    pub async fn up(kind: GuestKind) -> Result<Self> {
        let folder = kept_folder()?;
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        match Self::kept()? {
            Some(kept) if kept.kind() == kind => return kept.ready().await,
            Some(kept) => {
                return Err(bad_input(format!(
                    "the guests of {} are up; run `iommu-lab vm down` first, or set IOMMU_LAB_VM_DIR to another folder",
                    kept.kind()
                )));
            }
            None => {}
        }
        let guests = Self { folder, guests: Vec::new(), scratch: None };
        guests.refuse_foreign_files()?;
        let image = Image::cached(kind.system(), &cache::folder()?).await?;
        guests.remove_files();
        guests.start(kind, &image, Lifetime::UntilStopped).await
    }

    pub fn down(mut self) {
        self.stop();
        self.remove_files();
    }

    pub fn kind(&self) -> GuestKind {
        self.guests.first().map(|guest| guest.kind).unwrap_or_default()
    }

    fn boot_limit(&self) -> Duration {
        // dracut looks for its root file system for three minutes before it gives up, and a boot follows.
        Duration::from_secs(if self.kind() == GuestKind::Server { 900 } else { 300 })
    }

    pub fn testbed_file(&self) -> PathBuf {
        self.folder.join(TESTBED_FILE)
    }

    pub fn config(&self) -> Result<TestbedConfig> {
        TestbedConfig::load(&self.testbed_file())
    }

    pub fn trace(&self) -> PathBuf {
        self.folder.join(TRACE)
    }

    async fn start(mut self, kind: GuestKind, image: &Image, lifetime: Lifetime) -> Result<Self> {
        ui::note("starting the guests");
        nix::unistd::mkfifo(&self.trace(), Mode::S_IRWXU)?;
        // QEMU waits at its start until the pipe has a reader. Later it drops what nobody reads.
        let mut pipe =
            tokio::net::unix::pipe::OpenOptions::new().read_write(true).open_receiver(self.trace())?;
        let started = async {
            for role in Role::BOTH {
                self.guests.push(Guest::start(kind, role, image, &self.folder, lifetime).await?);
                fs::write(self.folder.join(GUESTS_FILE), serde_json::to_vec(&self.guests)?)?;
            }
            self.describe(image)?;
            self.await_ssh().await
        };
        let mut sink = tokio::io::sink();
        let outcome = tokio::select! {
            outcome = started => outcome,
            drained = tokio::io::copy(&mut pipe, &mut sink) => drained.and(Err(io::ErrorKind::UnexpectedEof.into())).context("cannot read QEMU's trace"),
        };
        outcome.inspect_err(|_| self.stop()).map(|()| self)
    }

    async fn ready(self) -> Result<Self> {
        self.await_ssh()
            .await
            .context("the guests of `vm up` do not answer; run `iommu-lab vm down`")
            .map(|()| self)
    }

    /// Writes an ordinary testbed file, which the user may read and copy.
    fn describe(&self, image: &Image) -> Result<()> {
        fs::copy(image.file("client_key"), self.folder.join("client_key"))?;
        let mut testbed = String::new();
        let mut known_hosts = String::new();
        for Guest { role, port, .. } in &self.guests {
            let mut devices = match self.kind() {
                // As on a new server, the NIC has its slot's name and no address, and a firewall is in the way.
                GuestKind::Server => {
                    let number = if *role == Role::Dut { 1 } else { 2 };
                    format!("nic = \"enp0s2\"\naddress = \"10.200.0.{number}/24\"\nopen_firewall = true")
                }
                _ => "nic = \"eth1\"".into(),
            };
            if self.kind().has_disk(*role) {
                devices += &format!("\ndisk = \"{DISK_SERIAL}\"");
            }
            testbed += &format!(
                "[{role}]\nssh = \"lab@127.0.0.1:{port}\"\n{devices}\nidentity_file = \"client_key\"\nknown_hosts = \"known_hosts\"\nboot_timeout = {}\npower_cycle = {}\n\n",
                self.boot_limit().as_secs(),
                toml::Value::from(qemu::reset_command(*role, &self.folder))
            );
            known_hosts += &format!("[127.0.0.1]:{port} {}", fs::read_to_string(image.file("host_key.pub"))?);
        }
        fs::write(self.folder.join("known_hosts"), known_hosts)?;
        Ok(fs::write(
            self.testbed_file(),
            format!("{testbed}[kernels]\n{}", fs::read_to_string(image.file("releases"))?),
        )?)
    }

    async fn await_ssh(&self) -> Result<()> {
        let deadline = Instant::now() + self.boot_limit();
        let answer = async |host: &HostConfig| loop {
            self.guests.iter().try_for_each(|guest| guest.check_running(&self.folder))?;
            match Ssh::new(host.role, &host.login).connect().await {
                Err(error) if is_disconnection(&error) && Instant::now() < deadline => {
                    interrupt::sleep(Duration::from_millis(500)).await?;
                }
                Err(error) => bail!(
                    "{error:#}; its console ends with `{}`; if KVM is at fault, set IOMMU_LAB_ACCEL=tcg",
                    qemu::last_words(host.role, &self.folder)
                ),
                Ok(()) => return Ok(()),
            }
        };
        let config = self.config()?;
        try_on_each(&config.dut, config.generator.as_ref(), answer).await.map(drop)
    }

    fn stop(&mut self) {
        self.guests.drain(..).for_each(|guest| guest.stop());
    }

    /// Returns the paths of our files, whether or not they exist.
    fn files(&self) -> impl Iterator<Item = PathBuf> {
        let shared = [GUESTS_FILE, TESTBED_FILE, qemu::LINK, "client_key", "known_hosts", DISK_FILE, TRACE];
        let own = Role::BOTH.into_iter().flat_map(qemu::files);
        own.chain(shared.map(String::from)).map(|name| self.folder.join(name))
    }

    /// The trace's pipe is made first and removed last, so without it no file here is ours.
    fn refuse_foreign_files(&self) -> Result<()> {
        let is_ours = self.trace().metadata().is_ok_and(|trace| trace.file_type().is_fifo());
        match self.files().find(|file| !is_ours && file.symlink_metadata().is_ok()) {
            Some(file) => Err(bad_input(format!(
                "{} is not the guests', and they need its name; set IOMMU_LAB_VM_DIR to a folder of its own",
                file.display()
            ))),
            None => Ok(()),
        }
    }

    /// Removes only our own files, since the user chose the folder.
    fn remove_files(&self) {
        self.files().for_each(|file| _ = fs::remove_file(file));
    }
}

impl Drop for Guests {
    fn drop(&mut self) {
        if self.scratch.is_some() {
            self.stop();
        }
    }
}
