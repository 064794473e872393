//! The guests' disk images: each is built when first used, and cached by a hash of its recipe.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use tokio::process::Command;

use super::kind::System;
use crate::base::hash::short_hash;
use crate::base::packages::{self, Need};
use crate::base::{interrupt, ui};

macro_rules! recipe_file {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../guest/", $name)))
    };
}

/// The first file runs the others.
const RECIPE: [(&str, &str); 8] = [
    recipe_file!("build-image.sh"),
    recipe_file!("customize.sh"),
    recipe_file!("small.sh"),
    recipe_file!("boot.sh"),
    recipe_file!("systemd.sh"),
    recipe_file!("server.sh"),
    recipe_file!("arm.sh"),
    recipe_file!("first-boot.sh"),
];
const TO_RUN: [Need; 3] = [("qemu-img", "qemu-utils"), ("setpriv", "util-linux"), ("ssh", "openssh-client")];
const TO_BUILD: [Need; 2] = [("mmdebstrap", "mmdebstrap"), ("mkfs.ext4", "e2fsprogs")];
const TO_BUILD_WITHOUT_ROOT: [Need; 2] = [("fakeroot", "fakeroot"), ("newuidmap", "uidmap")];

pub(super) struct Image(PathBuf);

impl Image {
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub async fn cached(system: System, cache: &Path) -> Result<Self> {
        let recipe = short_hash(RECIPE.map(|(_, text)| text).concat());
        let image = Self(cache.join(format!("image-{system}-{recipe}")));
        let mut needed = vec![system.emulator()];
        needed.extend(TO_RUN);
        if !image.0.exists() {
            needed.extend(TO_BUILD);
            needed.extend((system == System::Arm).then_some(("cpio", "cpio")));
            needed.extend(TO_BUILD_WITHOUT_ROOT.into_iter().filter(|_| !nix::unistd::geteuid().is_root()));
        }
        packages::require("the vm testbed", &needed)?;
        // A second process waits here for the first one's image.
        let lock = File::create(cache.join(format!("image-{system}.lock")))?;
        lock.lock()?;
        if !image.0.exists() {
            image.build(system, cache).await?;
        }
        Ok(image)
    }

    async fn build(&self, system: System, cache: &Path) -> Result<()> {
        let mirror = mirror().await?;
        let log = cache.join(format!("image-{system}.log"));
        ui::note(format_args!(
            "building the guests' image, once; it takes a few minutes (log: {})",
            log.display()
        ));
        // Without root the build runs under other user ids, which must be able to read the recipe.
        let draft = tempfile::Builder::new()
            .prefix("draft-")
            .permissions(fs::Permissions::from_mode(0o755))
            .tempdir_in(cache)?;
        for (name, text) in RECIPE {
            fs::write(draft.path().join(name), text)?;
        }
        let output = File::create(&log)?;
        let mut build = Command::new("sh");
        build
            .args([RECIPE[0].0, &system.to_string(), &mirror])
            .current_dir(&draft)
            .env("PATH", packages::search_path());
        let status = build.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).status().await?;
        interrupt::check()?;
        if !status.success() {
            let tail = fs::read_to_string(&log).unwrap_or_default().lines().tail(8).join("\n");
            bail!("cannot build the guests' image; {} ends:\n{tail}", log.display());
        }
        Ok(fs::rename(draft.keep(), &self.0)?)
    }
}

/// Returns the Debian mirror that this machine itself uses, unless the user names one.
async fn mirror() -> Result<String> {
    if let Ok(mirror) = env::var("IOMMU_LAB_MIRROR") {
        return Ok(mirror);
    }
    let targets = Command::new("apt-get")
        .args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"])
        .output()
        .await;
    let mirror = targets
        .ok()
        .and_then(|targets| Some(String::from_utf8(targets.stdout).ok()?.lines().next()?.to_owned()));
    mirror.context("apt knows no Debian mirror here; run `sudo apt-get update`, or set IOMMU_LAB_MIRROR to a mirror's URL")
}
