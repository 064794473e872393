//! kexec, which skips the firmware and the boot loader, and so leaves both as they are.

use indexmap::IndexMap;

use super::{BootEntry, Loader, cmdline};
use crate::base::diagnostic::Diagnostic;
use crate::host::{BootChoice, scripts};
use crate::shell::{Command, Sections};

pub(super) fn kernels(survey: &Sections<'_>) -> IndexMap<String, String> {
    let kernel = |path: &str| Some((path.strip_prefix("/boot/vmlinuz-")?.to_owned(), path.to_owned()));
    survey.words("images").filter_map(kernel).collect()
}

pub(super) fn loader(survey: &Sections<'_>) -> Result<Loader, Diagnostic> {
    if !survey.get("kexec_missing").is_empty() {
        Err(Diagnostic::new("kexec is not installed", "run `iommu-lab provision`"))
    } else if survey.get("kexec_loaded").is_empty() || survey.get("kexec_disabled") == "1" {
        Err(Diagnostic::new("its kernel does not allow kexec", "set boot = \"auto\" in the testbed file"))
    } else {
        Ok(Loader::Kexec)
    }
}

/// Fails if someone else's use of kexec would keep a reboot from doing what we mean it to.
pub(super) fn check_unused(survey: &Sections<'_>, choice: BootChoice) -> Result<(), Diagnostic> {
    if !survey.get("kexec").is_empty() {
        return Err(Diagnostic::new(
            "every reboot would go through kexec and skip GRUB",
            "run `sudo sed -i s/^LOAD_KEXEC=.*/LOAD_KEXEC=false/ /etc/default/kexec`",
        ));
    }
    if survey.get("kexec_loaded") == "1" {
        let effect = if choice == BootChoice::Kexec { "ours would replace" } else { "a reboot may take" };
        return Err(Diagnostic::new(
            format!("someone has loaded a kernel for kexec, which {effect}"),
            "run `sudo kexec -u`",
        ));
    }
    Ok(())
}

pub(super) fn arming(entry: &BootEntry) -> Command {
    super::arming(scripts::KEXEC_ARM)
        .args([&entry.kernel, &cmdline::join(&entry.parameters)])
        .args(entry.files.as_ref().map(|files| &files.folder))
}

pub(super) fn disarming() -> Command {
    super::disarming(scripts::KEXEC_DISARM)
}
