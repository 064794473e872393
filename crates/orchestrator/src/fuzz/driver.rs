//! The program that `scripts/fuzz` builds. `FUZZ_TARGET` chooses the parser.
#![no_main]

use std::sync::LazyLock;

use iommu_lab::fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let Some((_, target)) = TARGETS.iter().find(|(name, _)| *name == wanted) else {
        eprintln!("FUZZ_TARGET must be one of: {}", TARGETS.map(|(name, _)| name).join(" "));
        std::process::exit(2)
    };
    *target
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    TARGET(&String::from_utf8_lossy(bytes));
});
