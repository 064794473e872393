//! Takes a kernel out of .deb or .rpm files, without running their scripts.

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use tempfile::TempDir;

use super::{Kernel, is_plain_name, programs};
use crate::base::error::bad_input;
use crate::base::hash::short_hash_of_file;
use crate::base::{cache, packages, ui};
use crate::host::boot::KernelRecord;

const UNPACK: &str = r#"case $1 in
*.deb) bsdtar -xOf "$1" 'data.tar*' >data && bsdtar -xf data --no-same-owner -C root ;;
*) bsdtar -xf "$1" --no-same-owner -C root ;;
esac"#;

/// An empty folder takes less than this.
const FEWEST_MODULES_BYTES: u64 = 16 << 10;

/// The kernel of some packages. Its archive lasts as long as this value.
pub struct Packages {
    pub kernel: Kernel,
    _folder: TempDir,
}

pub fn is_package(word: &str) -> bool {
    word.ends_with(".deb") || word.ends_with(".rpm")
}

impl Packages {
    /// Without a `name`, the kernel goes by its release. Some distributions keep the image and the modules apart.
    pub fn unpack(files: &[PathBuf], name: Option<&str>) -> Result<Self> {
        packages::require("unpacking a kernel", programs::TO_UNPACK)?;
        let folder = tempfile::Builder::new().prefix("package-").tempdir_in(cache::folder()?)?;
        let root = folder.path().join("root");
        fs::create_dir(&root)?;
        let as_bad_input = |error: anyhow::Error| bad_input(format!("{error:#}"));
        let mut hashes = Vec::new();
        for file in files {
            let hash = short_hash_of_file(file).with_context(|| format!("cannot read {}", file.display()));
            hashes.push(hash.map_err(as_bad_input)?);
            let mut unpack = programs::script(UNPACK, folder.path(), [path::absolute(file)?]);
            programs::output(&format!("unpack {}", file.display()), &mut unpack).map_err(|error| {
                bad_input(format!("{error:#}; give a kernel's package whole, as it was built or downloaded"))
            })?;
        }
        let what = files.iter().map(|file| file.display()).join(" and ");
        let mut kernel = pack(&root, &folder.path().join("kernel.tar.gz"), &what).map_err(as_bad_input)?;
        if kernel.modules_bytes < FEWEST_MODULES_BYTES {
            ui::warn(format_args!("{what} has no modules; if those are in another package, name both"));
        }
        kernel.record.names.insert(name.unwrap_or(&kernel.record.release).into(), None);
        kernel.record.hashes.insert("package".into(), hashes.join("+"));
        Ok(Self { kernel, _folder: folder })
    }
}

/// Packs the files under `root`, which came from `what`. The kernel has no name or hash yet.
pub(super) fn pack(root: &Path, archive: &Path, what: &str) -> Result<Kernel> {
    let purpose = format!("take a kernel from {what}");
    let facts =
        programs::output(&purpose, &mut programs::script(include_str!("pack.sh"), root, [root, archive]))?;
    let facts = facts.lines().collect_tuple().filter(|(release, _, _, _)| is_plain_name(release));
    let (release, image_bytes, modules_bytes, x86_release) =
        facts.with_context(|| format!("cannot {purpose}: its release has odd characters"))?;
    Ok(Kernel {
        record: KernelRecord {
            release: release.into(),
            names: Default::default(),
            hashes: Default::default(),
            parameters: Vec::new(),
            has_own_patches: false,
        },
        archive: archive.into(),
        image_bytes: image_bytes.parse()?,
        modules_bytes: modules_bytes.parse()?,
        needs_initrd: true,
        x86_release: (x86_release != "-").then(|| x86_release.into()),
    })
}
