//! kexec, which skips the firmware and the boot loader, and so leaves both as they are.

use indexmap::IndexMap;

use super::{BootEntry, Loader, cmdline};
use crate::base::diagnostic::Diagnostic;
use crate::config::BootChoice;
use crate::shell::{Command, Sections};

pub(super) fn kernels(found: &Sections<'_>) -> IndexMap<String, String> {
    let kernel = |path: &str| Some((path.strip_prefix("/boot/vmlinuz-")?.to_owned(), path.to_owned()));
    found.words("images").filter_map(kernel).collect()
}

pub(super) fn loader(found: &Sections<'_>) -> Result<Loader, Diagnostic> {
    if !found.get("kexec_missing").is_empty() {
        Err(Diagnostic::new("kexec is not installed", "run `iommu-lab provision`"))
    } else if found.get("kexec_loaded").is_empty() || found.get("kexec_disabled") == "1" {
        Err(Diagnostic::new("its kernel does not allow kexec", "set boot = \"auto\" in the testbed file"))
    } else {
        Ok(Loader::Kexec)
    }
}

/// How someone else's use of kexec would keep a reboot from doing what we mean it to.
pub(super) fn interference(found: &Sections<'_>, choice: BootChoice) -> Option<Diagnostic> {
    if !found.get("kexec").is_empty() {
        Some(Diagnostic::new(
            "every reboot would go through kexec and skip GRUB",
            "run `sudo sed -i s/^LOAD_KEXEC=.*/LOAD_KEXEC=false/ /etc/default/kexec`",
        ))
    } else {
        let effect = if choice == BootChoice::Kexec { "ours would replace" } else { "a reboot may take" };
        (found.get("kexec_loaded") == "1").then(|| {
            Diagnostic::new(
                format!("someone has loaded a kernel for kexec, which {effect}"),
                "run `sudo kexec -u`",
            )
        })
    }
}

pub(super) fn arming(entry: &BootEntry) -> Command {
    super::arming(include_str!("kexec-arm.sh")).args([&entry.kernel, &cmdline::join(&entry.parameters)])
}

pub(super) fn disarming() -> Command {
    super::disarming(r#"[ "$(cat /sys/kernel/kexec_loaded)" != 1 ] || kexec -s -u || kexec -u"#)
}
