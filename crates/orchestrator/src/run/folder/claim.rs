//! Keeps a second process out of a run's folder, from before anything there is read or written.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::{OPEN_MARK, timestamped};
use crate::base::error::RunError;

/// NFS shows a lock to other machines only if it is on a file, so there is one besides the folder's own.
pub const LOCK_FILE: &str = ".iommu-lab.lock";

/// The lock on a run's folder, which lasts until it is dropped. A folder that was made for the claim,
/// and is still empty, is then removed.
pub struct Claim {
    path: PathBuf,
    is_new: bool,
    _locks: Vec<File>,
}

impl Claim {
    /// Claims the folder that a run is to write to, and makes it if need be.
    pub fn of(path: &Path) -> Result<Self> {
        let is_new = create_if_absent(path)?;
        Self::lock(path, is_new)?.ok_or_else(|| in_use(path))
    }

    /// Claims the folder of a run that exists, in order to change it.
    pub fn of_existing(path: &Path) -> Result<Self> {
        Self::lock(path, false)?.ok_or_else(|| {
            anyhow!("{} is in use by {}; try again when that has ended", path.display(), holder(path))
        })
    }

    /// Makes a folder in `parent` that is named after the present time, and is nobody else's.
    pub fn timestamped(parent: &Path) -> Result<(PathBuf, Self)> {
        loop {
            let path = timestamped(|stamp| parent.join(stamp));
            if create_if_absent(&path)? {
                let claim = Self::lock(&path, true)?.ok_or_else(|| in_use(&path))?;
                return Ok((path, claim));
            }
        }
    }

    /// Returns the folder's absolute path, with links resolved.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Moves the folder to a timestamped name, which it returns, and claims an empty one in its place.
    pub fn move_aside(&mut self) -> Result<PathBuf> {
        let aside = timestamped(|stamp| self.path.with_added_extension(stamp));
        fs::rename(&self.path, &aside)
            .with_context(|| format!("cannot move the earlier run in {} aside", self.path.display()))?;
        let place = std::mem::replace(&mut self.path, aside.clone());
        *self = Self::of(&place).with_context(|| format!("the earlier run is now {}", aside.display()))?;
        Ok(aside)
    }

    /// Returns `None` if another process has the folder.
    fn lock(path: &Path, is_new: bool) -> Result<Option<Self>> {
        let unreadable = || format!("cannot open {}", path.display());
        let folder = File::open(path).with_context(unreadable)?;
        if !try_lock(&folder, path) {
            return Ok(None);
        }
        let mut locks = vec![folder];
        let lock_file = path.join(LOCK_FILE);
        // If the lock file cannot be made, nothing that it would guard can be written either.
        if let Ok(file) = File::options().create(true).append(true).open(&lock_file) {
            if !try_lock(&file, &lock_file) {
                return Ok(None);
            }
            locks.push(file);
        }
        Ok(Some(Self { path: fs::canonicalize(path).with_context(unreadable)?, is_new, _locks: locks }))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        fs::remove_file(self.path.join(LOCK_FILE)).ok();
        if self.is_new {
            // This fails, as it should, unless the folder is empty.
            fs::remove_dir(&self.path).ok();
        }
    }
}

/// Returns true if this call made the folder.
fn create_if_absent(path: &Path) -> Result<bool> {
    let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
    match parent.map(|()| fs::create_dir(path)) {
        Ok(Ok(())) => Ok(true),
        Ok(Err(error)) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Ok(Err(error)) | Err(error) => {
            Err(error).with_context(|| format!("cannot create {}", path.display()))
        }
    }
}

/// Locks `file`. Returns false if another process has it, or has just moved it away from `path`.
/// On a file system without locks this succeeds, and the run goes on unguarded.
fn try_lock(file: &File, path: &Path) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    !is_taken && file.metadata().map(identity).ok() == fs::metadata(path).map(identity).ok()
}

/// Returns the process that has the folder open, as far as the folder says.
fn holder(path: &Path) -> String {
    let mark = fs::read_to_string(path.join(OPEN_MARK)).unwrap_or_default();
    if mark.trim().is_empty() { "another iommu-lab".into() } else { mark.trim().into() }
}

pub fn in_use(path: &Path) -> anyhow::Error {
    anyhow!(RunError::Busy(format!(
        "{} is in use by {}; wait for that run, stop it, or give --out another folder",
        path.display(),
        holder(path)
    )))
}
