//! Where what was built is kept: the guests' images, and kernels.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};

/// Returns the cache's folder, and makes it if need be.
pub fn folder() -> Result<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let base = set("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = set("IOMMU_LAB_CACHE")
        .or(base.map(|base| base.join("iommu-lab")))
        .context("set HOME or IOMMU_LAB_CACHE")?;
    fs::create_dir_all(&cache).with_context(|| {
        format!("cannot create {}; set IOMMU_LAB_CACHE to another folder", cache.display())
    })?;
    Ok(std::path::absolute(cache)?)
}
