//! Makes a kernel from a source, patches and a configuration.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{self, Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use iommu_lab_types::KernelVariant;
use itertools::{Itertools, chain};

use super::patches::Patch;
use super::programs::{self, TO_COMPILE, TO_COMPILE_FOR_HOST, TO_PATCH, TO_UNPACK, output, script};
use super::{Kernel, Store, bundled, package};
use crate::base::error::bad_input;
use crate::base::hash::short_hash;
use crate::base::{packages, ui};
use crate::host::Host;
use crate::shell::{Command, Sections};

const SOURCE_PACKAGE: &str = "linux-source-6.12";
const CONFIGURE: &str = include_str!("configure.sh");
const COMPILE: &str = include_str!("compile.sh");
const READ_CONFIG: &str = r#"section machine; uname -m; section config; cat "/boot/config-$(uname -r)" 2>/dev/null || zcat /proc/config.gz"#;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(20);

/// What a kernel is made from, apart from its configuration.
pub struct Recipe {
    names: IndexMap<String, Option<KernelVariant>>,
    /// A folder or an archive. Without one it is the distribution's.
    source: Option<PathBuf>,
    /// The bundled kernel's hooks come first, if it is one.
    patches: Vec<Patch>,
    has_own_patches: bool,
    new_files: &'static [(&'static str, &'static str)],
}

pub enum Configuration {
    /// Only what the guests need.
    Minimal,
    /// The configuration of the kernel that a host runs.
    OfHost(String),
}

impl Configuration {
    pub async fn of(host: &mut Host) -> Result<Self> {
        let answer = host.attempt(Command::new("read the kernel's configuration", READ_CONFIG)).await?;
        let found = Sections::of(&answer.stdout);
        if found.get("machine") != std::env::consts::ARCH {
            bail!(
                "the dut is {}, and this machine is not; build on one like it, or install a package",
                found.get("machine")
            );
        }
        if !found.get("config").contains("CONFIG_") {
            let release = &host.machine.kernel;
            bail!(
                "the dut has neither /boot/config-{release} nor /proc/config.gz; put the configuration that you want in the first"
            );
        }
        Ok(Self::OfHost(found.raw("config").into()))
    }

    fn text(&self) -> &str {
        match self {
            Self::Minimal => bundled::GUEST_CONFIG,
            Self::OfHost(text) => text,
        }
    }
}

impl Recipe {
    pub fn new(
        names: IndexMap<String, Option<KernelVariant>>,
        source: Option<&Path>,
        patch_files: &[PathBuf],
    ) -> Result<Self> {
        if let Some(source) = source {
            check_source(source)?;
        }
        let is_bundled = names.values().any(Option::is_some);
        let own: Vec<Patch> = patch_files.iter().map(|file| Patch::read(file)).try_collect()?;
        Ok(Self {
            names,
            source: source.map(path::absolute).transpose()?,
            has_own_patches: !own.is_empty(),
            patches: chain!(is_bundled.then(Patch::bundled), own).collect(),
            new_files: if is_bundled { bundled::NEW_FILES } else { &[] },
        })
    }

    pub fn has_patches(&self) -> bool {
        !self.patches.is_empty()
    }

    /// Applies the patches to a copy of the source, and compiles nothing.
    pub fn check(&self, store: &Store) -> Result<()> {
        packages::require("checking patches", &[TO_UNPACK, TO_PATCH].concat())?;
        let (workshop, _lock) = self.enter_workshop(store)?;
        self.unpack(store, &workshop)?;
        self.stage(&workshop)?;
        Ok(fs::remove_dir_all(workshop.join("staged"))?)
    }

    /// Builds the kernel, unless the store has one from the same inputs. Its names then stand for it.
    pub fn build(&self, configuration: &Configuration, store: &Store) -> Result<Kernel> {
        let further = if let Configuration::OfHost(_) = configuration { TO_COMPILE_FOR_HOST } else { &[] };
        packages::require("building a kernel", &[TO_UNPACK, TO_PATCH, TO_COMPILE, further].concat())?;
        let (workshop, _lock) = self.enter_workshop(store)?;
        let texts = chain!(
            self.new_files.iter().flat_map(|(path, text)| [*path, *text]),
            self.patches.iter().map(|patch| patch.text.as_str())
        );
        let hashes = IndexMap::from([
            ("source".to_owned(), self.unpack(store, &workshop)?),
            ("patches".to_owned(), short_hash(texts.collect_vec().join("\0"))),
            ("configuration".to_owned(), short_hash(configuration.text())),
        ]);
        let compiler = output("run gcc", programs::command("gcc", &workshop).arg("--version"))?;
        // The names count, so that two builds that are alike in all else can be installed side by side.
        let hash = short_hash(format!(
            "{} {} {compiler}{CONFIGURE}{COMPILE}",
            hashes.values().join(" "),
            self.names.keys().join(" ")
        ));

        let kernel = match store.build(&hash)? {
            Some(kernel) => {
                ui::note("nothing has changed since it was built");
                kernel
            }
            None => {
                self.stage(&workshop)?;
                self.configure(configuration, &workshop)?;
                compile(&workshop, &format!("-lab-{hash:.8}"))?;
                let mut kernel = package::pack(&workshop.join("root"), &store.archive(&hash)?, "the build")?;
                kernel.record.names = self.names.clone();
                kernel.record.hashes = hashes;
                kernel.record.has_own_patches = self.has_own_patches;
                if let Configuration::Minimal = configuration {
                    kernel.needs_initrd = false;
                    kernel.record.parameters = vec!["dma_debug=off".into()];
                }
                store.keep_build(&hash, &kernel)?;
                kernel
            }
        };
        store.name(&kernel).map(|()| kernel)
    }

    /// Returns the folder in which this source is compiled, and its lock.
    fn enter_workshop(&self, store: &Store) -> Result<(PathBuf, File)> {
        let source = self.source.as_ref().map_or(SOURCE_PACKAGE.into(), |source| source.to_string_lossy());
        // The bundled code changes headers that most files include, so it does not share a tree with plain Linux.
        let kind = if self.new_files.is_empty() { " plain" } else { "" };
        let workshop = store.workshop(&format!("{source}{kind}"))?;
        let lock = File::create(workshop.join("lock"))?;
        if lock.try_lock().is_err() {
            ui::note("waiting for another build from the same source");
            lock.lock()?;
        }
        Ok((workshop, lock))
    }

    /// Puts the source into the workshop's `pristine`, and returns its hash.
    fn unpack(&self, store: &Store, workshop: &Path) -> Result<String> {
        let source = self.source.clone().map_or_else(|| download(store), Ok)?;
        ui::note(format_args!("reading {}", source.display()));
        let purpose = format!("unpack {}", source.display());
        let checksum = output(&purpose, &mut script(include_str!("unpack.sh"), workshop, [&source]))
            .map_err(|error| if self.source.is_some() { bad_input(format!("{error:#}")) } else { error })?;
        if !is_kernel_tree(&workshop.join("pristine")) {
            return Err(not_a_kernel(&source));
        }
        Ok(checksum.chars().take(16).collect())
    }

    /// Makes the workshop's `staged` the patched source. Its files are links to the pristine ones, which is safe
    /// since each change replaces a file whole.
    fn stage(&self, workshop: &Path) -> Result<()> {
        output("copy the source", &mut script("rm -rf staged && cp -al pristine staged", workshop, [""; 0]))?;
        let staged = workshop.join("staged");
        for (path, text) in self.new_files {
            let file = staged.join(path);
            fs::create_dir_all(file.parent().unwrap_or(&staged))?;
            if file.exists() {
                fs::remove_file(&file)?;
            }
            fs::write(file, text)?;
        }
        self.patches.iter().try_for_each(|patch| patch.apply(&staged))
    }

    fn configure(&self, configuration: &Configuration, workshop: &Path) -> Result<()> {
        ui::note("configuring");
        fs::write(workshop.join("wanted.config"), configuration.text())?;
        let kind = if let Configuration::Minimal = configuration { "minimal" } else { "whole" };
        output("configure the kernel", &mut script(CONFIGURE, workshop, [kind]))?;
        let config = fs::read_to_string(workshop.join("objects/.config"))?;
        if !self.new_files.is_empty() && !config.lines().any(|line| line == "CONFIG_IOMMU_LAB=y") {
            bail!(
                "the bundled kernels need x86-64 with IOMMU_DMA and without PREEMPT_RT, and this configuration is not that; boot the dut's usual kernel first"
            );
        }
        Ok(())
    }
}

fn is_kernel_tree(folder: &Path) -> bool {
    ["Kconfig", "Makefile", "arch"].iter().all(|name| folder.join(name).exists())
}

fn not_a_kernel(source: &Path) -> anyhow::Error {
    bad_input(format!(
        "{} is no source of Linux; name the folder that has its Kconfig and arch/, or an archive of that",
        source.display()
    ))
}

/// A wrong folder, such as a home folder, must be refused before it is copied.
fn check_source(source: &Path) -> Result<()> {
    let kind = fs::metadata(source).map_err(|error| {
        bad_input(format!(
            "cannot read {}: {error}; --source takes Linux's folder or archive",
            source.display()
        ))
    })?;
    if kind.is_dir() && !is_kernel_tree(source) { Err(not_a_kernel(source)) } else { Ok(()) }
}

/// Returns the distribution's package of the source, which apt fetches and verifies once for each version.
fn download(store: &Store) -> Result<PathBuf> {
    let folder = store.downloads()?;
    let draft = tempfile::tempdir_in(&folder)?;
    let apt = |options: &[&str]| {
        let mut command = programs::command("apt-get", draft.path());
        output(&format!("get {SOURCE_PACKAGE}"), command.arg("download").args(options).arg(SOURCE_PACKAGE))
            .context("this machine's apt does not give the source of Linux 6.12; run `sudo apt-get update`, or name a source with --source")
    };
    let listing = apt(&["--print-uris"])?;
    let name = listing.split_whitespace().nth(1).context("apt names no file for the source; use --source")?;
    let package = folder.join(name);
    if !package.exists() {
        ui::note(format_args!("downloading {name}"));
        apt(&[])?;
        fs::rename(draft.path().join(name), &package)?;
    }
    Ok(package)
}

/// Runs make, and says from time to time how far it is. Its output goes to a log.
fn compile(workshop: &Path, suffix: &str) -> Result<()> {
    let log_path = workshop.join("build.log");
    let mut log = File::create(&log_path)?;
    let jobs = thread::available_parallelism().map_or(1, usize::from);
    ui::note(format_args!("compiling on {jobs} CPUs (log: {})", log_path.display()));
    let (reader, writer) = io::pipe()?;
    let mut make = script(COMPILE, workshop, [suffix, &jobs.to_string()])
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;

    let began = Instant::now();
    let mut next_report = PROGRESS_INTERVAL;
    let mut compiled = 0_u32;
    let mut errors = Vec::new();
    for line in BufReader::new(reader).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        writeln!(log, "{line}")?;
        if let Some(file) = line.strip_prefix("  CC ").and_then(|rest| rest.split_whitespace().last()) {
            compiled += 1;
            if began.elapsed() >= next_report {
                next_report = began.elapsed() + PROGRESS_INTERVAL;
                ui::note(format_args!("{compiled} files in {}, now {file}", ui::roughly(began.elapsed())));
            }
        } else if ["error:", "ERROR:", "undefined reference", "***", "not found"]
            .iter()
            .any(|sign| line.contains(sign))
        {
            errors.push(line);
        }
    }
    if !make.wait()?.success() {
        bail!(
            "the kernel does not compile; from {}:\n{}",
            log_path.display(),
            errors.iter().take(8).join("\n")
        );
    }
    ui::note(format_args!("compiled {compiled} files in {}", ui::roughly(began.elapsed())));
    Ok(())
}
