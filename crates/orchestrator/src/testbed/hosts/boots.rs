//! One host's boots within an experiment: what a point asks for, and that it is what came up.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::{IommuMode, Settings, Value, column, describe};
use itertools::Itertools;

use super::bench::Bench;
use crate::boot::{BootEntry, Scheme, cmdline};
use crate::factor::kernel::ModuleParameter;
use crate::factor::{CMDLINE, Complaint};
use crate::plan::{Group, Plan};
use crate::trouble::{fatal, unsupported};
use crate::ui;

/// A fact of a host that is rebooted, and a column.
pub(super) const BOOT_METHOD: &str = "boot_method";

impl Bench<'_> {
    /// Finds out how this host boots, if the plan reboots it, and refuses what is unsafe. Changes nothing.
    pub async fn survey_boot(&mut self, plan: &Plan) -> Result<()> {
        let role = self.role();
        if !plan.reboots_host(role) {
            return Ok(());
        }
        let scheme = Scheme::of(self.host).await?;
        let loader = scheme.loader.clone().map_err(|Complaint { problem, cure }| {
            fatal(format!(
                "a boot of the {role} cannot be made one-shot: {problem}; {cure}. To measure the mode that it runs now, add {}",
                plan.without_reboots(role)
            ))
        })?;
        self.host.spare_other_users().await?;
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
        let (role, machine, share) = (self.role(), &self.base.machine, self.role().share_of(point));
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
            parameters = cmdline::with_mode(&parameters, mode, vendor, &kernel)
                .ok_or_else(|| refuse("SMMU can only be turned off in firmware; use passthrough"))?;
        }
        Ok(BootEntry { kernel, parameters })
    }

    /// `wait` is how long either host may stay away.
    pub async fn boot(&mut self, group: &Group, wait: Duration) -> Result<()> {
        self.host.hold(wait).await?;
        if group.reboots.contains(&self.role()) {
            self.refuse_rebuilt_kernel(&group.boot).await?;
            self.host.boot_once(&self.entry(&group.boot).map_err(unsupported)?).await?;
            self.host.hold(wait).await?;
            self.host.machine.nic_fault.clone().map_or(Ok(()), |fault| Err(unsupported(fault)))?;
            self.retune_host().await?;
            self.refresh().await?;
            self.check_mode(&group.boot).map_err(unsupported)?;
            self.check_parameters(&group.boot, true).await?.map_err(unsupported)?;
            let (before, now) = (self.base.machine.online_cpus.len(), self.host.machine.online_cpus.len());
            if before != now {
                ui::warn(format_args!(
                    "with {} the {} has {now} CPUs online instead of {before}; on AMD, passthrough is a fairer baseline than off",
                    describe(&group.boot),
                    self.role()
                ));
            }
        }
        Ok(())
    }

    pub fn check_mode(&self, point: &Settings) -> Result<(), String> {
        let asked = point.get(&self.role().key(column::IOMMU)).and_then(Value::as_name::<IommuMode>);
        match (asked, self.base.nic.iommu) {
            (Some(asked), found) if found != Some(asked) => {
                let found = found.map_or("none of the four modes".into(), |mode| mode.to_string());
                Err(format!(
                    "iommu={asked}: the {} booted with it, but its NIC's IOMMU group shows {found}; the kernel or firmware overrules the request",
                    self.role()
                ))
            }
            _ => Ok(()),
        }
    }
}
