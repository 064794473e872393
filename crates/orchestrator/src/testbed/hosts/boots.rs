//! One host's boots within an experiment: what a point asks for, and that it is what came up.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::{IommuMode, Settings, Value, column};
use itertools::Itertools;

use super::session::{HostSession, InitialState};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{fatal, unsupported};
use crate::factor::kernel::ModuleParameter;
use crate::factor::{self, CMDLINE};
use crate::host::Machine;
use crate::host::boot::{BootEntry, Scheme, cmdline};
use crate::plan::{Group, Plan};

/// A fact of a host that is rebooted, and a column.
pub(super) const BOOT_METHOD: &str = "boot_method";

impl InitialState {
    /// A host returns to its default boot first. If that is not the boot it was found in, a second
    /// reboot follows.
    pub fn reboots_to_restore(&self, now: &Machine) -> u32 {
        let Some(scheme) = &self.scheme else { return 0 };
        // A kernel that was installed during the run has probably become the default.
        let has_same_kernels = now.kernel_images == self.machine.kernel_images;
        if scheme.is_default(&self.machine) && has_same_kernels { 1 } else { 2 }
    }
}

impl HostSession<'_> {
    /// Finds out how this host boots, if the plan reboots it, and refuses what is unsafe. Changes nothing.
    pub async fn survey_boot(&mut self, plan: &Plan) -> Result<()> {
        let role = self.role();
        if !plan.reboots_host(role) {
            return Ok(());
        }
        // An upgrade that is under way may yet change the kernels and the menu.
        self.host.wait_until_rebootable().await?;
        let scheme = Scheme::of(self.host).await?;
        let loader = scheme.loader.clone().map_err(|Diagnostic { problem, cure }| {
            fatal(format!(
                "a boot of the {role} cannot be made one-shot: {problem}; {cure}. To measure the mode that it runs now, add {}",
                plan.without_reboots(role)
            ))
        })?;
        self.host.fail_if_others_logged_in().await?;
        self.base.facts.insert(BOOT_METHOD.into(), loader.name().into());
        self.base.scheme = Some(scheme);
        let kernels = plan.points.iter().unique_by(|point| self.kernel_fact(point)).cloned().collect_vec();
        for point in kernels {
            let fingerprint = self.fingerprint(&point).await?;
            self.base.facts.extend(fingerprint.map(|fingerprint| (self.kernel_fact(&point), fingerprint)));
        }
        Ok(())
    }

    fn kernel_fact(&self, point: &Settings) -> String {
        point
            .get(&self.role().key(column::KERNEL))
            .map_or("kernel_image".into(), |name| format!("kernel_image.{name}"))
    }

    fn release(&self, point: &Settings) -> String {
        let name = point.get(&self.role().key(column::KERNEL)).and_then(Value::as_str);
        name.map_or(&*self.base.machine.kernel, |name| self.kernels.get(name).map_or(name, String::as_str))
            .to_owned()
    }

    /// The release and checksum of a point's kernel, as it is on the disk now.
    async fn fingerprint(&mut self, point: &Settings) -> Result<Option<String>> {
        let (Some(scheme), release) = (&self.base.scheme, self.release(point)) else { return Ok(None) };
        let checksum = scheme.fingerprint(self.host, &release, &self.base.machine.driver).await?;
        Ok((!checksum.is_empty()).then(|| format!("{release} {checksum}")))
    }

    async fn refuse_rebuilt_kernel(&mut self, point: &Settings) -> Result<()> {
        match (self.fingerprint(point).await?, self.base.facts.get(&self.kernel_fact(point))) {
            (Some(now), Some(then)) if now != *then => Err(fatal(format!(
                "the {}'s kernel or its NIC driver was replaced during the run: it was `{then}`, is `{now}`; put it back to resume, or start anew with --fresh",
                self.role()
            ))),
            _ => Ok(()),
        }
    }

    pub fn changes_kernel(&self, point: &Settings) -> bool {
        self.entry(point).is_ok_and(|entry| entry.kernel != self.base.machine.kernel)
    }

    /// What to boot for a point, or why this host cannot.
    pub fn entry(&self, point: &Settings) -> Result<BootEntry, String> {
        let (role, machine, share) =
            (self.role(), &self.base.machine, factor::settings_of(self.role(), point));
        let kernel = self.release(point);
        let installed = self.base.scheme.iter().flat_map(|scheme| scheme.kernels.keys()).collect_vec();
        if let Some(name) = share.get(column::KERNEL).filter(|_| !installed.contains(&&kernel)) {
            return Err(format!(
                "kernel={name}: the {role} can boot {}; name one under [kernels] in the testbed file",
                installed.iter().join(", ")
            ));
        }
        let for_modules =
            ModuleParameter::all_in(&share).into_iter().map(|parameter| parameter.for_cmdline());
        let added = &share.get(CMDLINE).map(Value::to_string).into_iter().chain(for_modules).join(" ");
        let mut parameters = cmdline::with_added(&cmdline::split(&machine.cmdline), added);
        if let Some(mode) = share.get(column::IOMMU).and_then(Value::as_name::<IommuMode>) {
            let refuse = |cause: &str| format!("iommu={mode}: the {role}'s {cause}");
            machine.pci().ok_or_else(|| refuse("NIC is no PCI device"))?;
            if mode != IommuMode::Off && !machine.has_iommu {
                return Err(refuse("firmware describes no IOMMU; turn on VT-d, AMD-Vi or the SMMU there"));
            }
            let vendor = machine.iommu_vendor.ok_or_else(|| refuse("IOMMU is of an unknown make"))?;
            parameters = cmdline::with_mode(&parameters, mode, vendor, machine.spelling_for(&kernel))
                .ok_or_else(|| refuse("SMMU can only be turned off in firmware; use passthrough"))?;
        }
        if machine.needs_amd_iommu_for_its_cpus() && cmdline::turns_amd_iommu_off(&parameters) {
            return Err(format!(
                "amd_iommu=off also ends interrupt remapping, so the {role} would boot without its CPUs whose APIC id is 255 or more; take {}=passthrough as the baseline",
                role.key(column::IOMMU)
            ));
        }
        Ok(BootEntry { kernel, parameters })
    }

    /// `wait` is how long either host may stay away.
    pub async fn boot(&mut self, group: &Group, wait: Duration) -> Result<()> {
        self.host.hold(wait).await?;
        if group.reboots.contains(&self.role()) {
            // The checksum is taken after an upgrade that is under way, which may replace the kernel.
            self.host.wait_until_rebootable().await?;
            self.refuse_rebuilt_kernel(&group.boot).await?;
            self.host.boot_once(&self.entry(&group.boot).map_err(unsupported)?).await?;
            self.host.hold(wait).await?;
            self.host.machine.nic_fault.clone().map_or(Ok(()), |fault| Err(unsupported(fault)))?;
            self.retune_host().await?;
            self.refresh().await?;
            self.check_mode(&group.boot).map_err(unsupported)?;
            self.check_parameters(&group.boot, true).await?.map_err(unsupported)?;
        }
        Ok(())
    }

    pub fn check_mode(&self, point: &Settings) -> Result<(), String> {
        let asked = point.get(&self.role().key(column::IOMMU)).and_then(Value::as_name::<IommuMode>);
        match (asked, self.base.nic.iommu) {
            (Some(asked), Some(found)) if found != asked => Err(format!(
                "iommu={asked}: the {} booted with it, but its NIC's IOMMU group shows {found}; the kernel or firmware overrules the request",
                self.role()
            )),
            (Some(asked), None) => Err(format!(
                "iommu={asked}: the {} booted with it, but neither its NIC's IOMMU group nor its kernel's log shows one of the four modes; if the log has lost its beginning, add cmdline=log_buf_len=16M",
                self.role()
            )),
            _ => Ok(()),
        }
    }
}
