//! The kernels that were built, in the cache. Each target has its own, since each has its own configuration.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::Kernel;
use crate::base::hash::short_hash;
use crate::base::{cache, text_file};

pub struct Store {
    /// What the kernels are built for: the guests, or one DUT.
    target: String,
    folder: PathBuf,
}

impl Store {
    pub fn of(target: &str) -> Result<Self> {
        Ok(Self { target: short_hash(target), folder: cache::folder()?.join("kernels") })
    }

    /// Returns the latest build of each name.
    pub fn named(&self) -> Result<Vec<Kernel>> {
        let mut files: Vec<PathBuf> =
            fs::read_dir(self.subfolder("names")?)?.flatten().map(|file| file.path()).collect();
        files.sort();
        Ok(files.iter().filter_map(|file| read(file)).collect())
    }

    /// Makes a build the one that its names stand for.
    pub(super) fn name(&self, kernel: &Kernel) -> Result<()> {
        let first_name = kernel.record.names.keys().next().map_or("", String::as_str);
        text_file::replace(
            &self.subfolder("names")?.join(format!("{first_name}.json")),
            serde_json::to_vec(kernel)?,
        )
    }

    pub(super) fn build(&self, hash: &str) -> Result<Option<Kernel>> {
        Ok(read(&self.subfolder("builds")?.join(format!("{hash}.json"))))
    }

    pub(super) fn keep_build(&self, hash: &str, kernel: &Kernel) -> Result<()> {
        text_file::replace(
            &self.subfolder("builds")?.join(format!("{hash}.json")),
            serde_json::to_vec(kernel)?,
        )
    }

    pub(super) fn archive(&self, hash: &str) -> Result<PathBuf> {
        Ok(self.subfolder("builds")?.join(format!("{hash}.tar.gz")))
    }

    /// Returns where a source is compiled. Its builds share that folder, so each compiles only what differs.
    pub(super) fn workshop(&self, source: &str) -> Result<PathBuf> {
        self.subfolder(&format!("tree-{}", short_hash(source)))
    }

    pub(super) fn downloads(&self) -> Result<PathBuf> {
        made(self.folder.join("downloads"))
    }

    fn subfolder(&self, name: &str) -> Result<PathBuf> {
        made(self.folder.join(&self.target).join(name))
    }
}

fn made(folder: PathBuf) -> Result<PathBuf> {
    text_file::create_folder(&folder).map(|()| folder)
}

/// A build whose files are damaged or gone is as good as none, and is made again.
fn read(file: &std::path::Path) -> Option<Kernel> {
    serde_json::from_slice(&fs::read(file).ok()?).ok().filter(|kernel: &Kernel| kernel.archive.is_file())
}
