//! The kernels that `kernel install` has put on a host. No boot loader looks where they lie, so only our
//! one-shot entry boots them.

use indexmap::IndexMap;
use iommu_lab_types::{KernelVariant, did_you_mean};
use itertools::{Itertools, chain};
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::cmdline;
use crate::host::Machine;

/// What a kernel is. It lies beside the kernel on the host, as one line of JSON, so a new field needs a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KernelRecord {
    pub release: String,
    /// Its values of the `kernel` factor, each with the bundled kernel that it boots as, if any.
    pub names: IndexMap<String, Option<KernelVariant>>,
    /// The hash of each thing that it was made from.
    pub hashes: IndexMap<String, String>,
    /// Each of its boots has these, unless the point's `cmdline` says otherwise.
    pub parameters: Vec<String>,
    /// Whether the user's own patches went into it.
    #[serde(default)]
    pub has_own_patches: bool,
}

/// Where an installed kernel's files are.
#[derive(Debug, Clone, PartialEq)]
pub struct KernelFiles {
    /// It holds `linux`, and perhaps `initrd`.
    pub folder: String,
    /// The same folder as GRUB names it, which is from the top of its file system.
    pub folder_for_grub: String,
    pub has_initrd: bool,
}

#[derive(Debug, Clone)]
pub struct InstalledKernel {
    pub record: KernelRecord,
    pub files: KernelFiles,
}

impl KernelRecord {
    pub fn describe_hashes(&self) -> String {
        self.hashes.iter().map(|(part, hash)| format!("{part} {hash}")).join(", ")
    }

    /// Returns the name under which `machine` runs this kernel, if it does. The switches tell the bundled ones apart.
    pub fn name_of_boot(&self, machine: &Machine) -> Option<&String> {
        let running = cmdline::split(&machine.cmdline);
        let has_switches =
            |variant: KernelVariant| variant.boot_parameters().iter().all(|switch| running.contains(switch));
        let named = self.names.iter().find(|(_, variant)| variant.is_none_or(has_switches));
        named.filter(|_| machine.kernel == self.release).map(|(name, _)| name)
    }
}

impl InstalledKernel {
    /// Reads a line of the section `installed` of `survey.sh`.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let (folder, folder_for_grub, has_initrd, record) = line.splitn(4, '\t').collect_tuple()?;
        let files = KernelFiles {
            folder: folder.into(),
            folder_for_grub: folder_for_grub.into(),
            has_initrd: has_initrd == "true",
        };
        Some(Self { record: serde_json::from_str(record).ok()?, files })
    }
}

/// Returns the cure for a value of the `kernel` factor that a host cannot boot. `named` is the testbed's `[kernels]`,
/// and `bootable` are the names and releases that the host has.
pub fn how_to_get_kernel<'a>(
    name: &str,
    named: &'a IndexMap<String, String>,
    bootable: impl Iterator<Item = &'a String>,
) -> String {
    if named.contains_key(name) {
        "install it, or correct [kernels] in the testbed file".into()
    } else if name.parse::<KernelVariant>().is_ok() {
        format!(
            "run `iommu-lab kernel build {name}` and `iommu-lab kernel install {name}`, with this --testbed"
        )
    } else {
        let bundled = KernelVariant::iter().map(|variant| variant.to_string());
        let meant = did_you_mean(name, chain!(named.keys().cloned(), bootable.cloned(), bundled));
        format!(
            "{}name one under [kernels] in the testbed file, or if you have built it, run `iommu-lab kernel install {name}`",
            meant.map(|meant| format!("did you mean `{meant}`? If not, ")).unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_kernel_gets_the_name_that_was_meant() {
        let named = IndexMap::from([("stock".to_owned(), "6.1.0-9-amd64".to_owned())]);
        let bootable = ["mine".to_owned()];
        let cure = |name| how_to_get_kernel(name, &named, bootable.iter());
        for (typed, meant) in [("stokc", "stock"), ("mnie", "mine"), ("fnads", "fands"), ("HPA", "hpa")] {
            assert!(cure(typed).starts_with(&format!("did you mean `{meant}`?")), "{}", cure(typed));
        }
        assert!(cure("fands").starts_with("run `iommu-lab kernel build fands`"));
        assert!(cure("upstream").starts_with("name one under [kernels]"));
    }

    #[test]
    fn a_stored_record_opens_and_its_switches_tell_which_name_has_booted() {
        let record = r#"{"release":"6.12-lab","names":{"control":"control","fands":"fands"},"hashes":{"source":"ab"},"parameters":[]}"#;
        let kernel = InstalledKernel::parse(&format!(
            "/boot/iommu-lab/6.12-lab\t/iommu-lab/6.12-lab\tfalse\t{record}"
        ))
        .unwrap();
        let name = |release: &str, variant: KernelVariant| {
            let mut machine = Machine::default();
            (machine.kernel, machine.cmdline) = (release.into(), variant.boot_parameters().join(" "));
            kernel.record.name_of_boot(&machine).map(String::as_str)
        };
        assert_eq!(name("6.12-lab", KernelVariant::Fands), Some("fands"));
        assert_eq!([name("6.12-lab", KernelVariant::Hpa), name("6.1", KernelVariant::Fands)], [None, None]);
    }
}
