//! Works out the kernel and the parameters that a point asks of one host. Nothing here contacts a host.

use indexmap::IndexMap;
use iommu_lab_types::{IommuMode, KernelVariant, Role, Settings, Value, column};
use itertools::Itertools;

use super::session::InitialState;
use crate::factor::{self, ModuleParameter};
use crate::host::boot::cmdline::Spelling;
use crate::host::boot::{BootEntry, BootSetup, InstalledKernel, cmdline, how_to_get_kernel};
use crate::host::{IommuVendor, Machine};

pub(super) struct BootPlanner<'a> {
    pub role: Role,
    pub initial: &'a InitialState,
    /// The testbed file's names for kernels, with their releases.
    pub kernels: &'a IndexMap<String, String>,
}

impl BootPlanner<'_> {
    /// Returns the release of a point's kernel. A point that names none has the one that was running.
    pub fn release(&self, point: &Settings) -> String {
        match point.get(&self.role.key(column::KERNEL)).and_then(Value::as_str) {
            Some(name) => match &self.initial.boot_setup {
                Some(setup) => setup.release_of(name, self.kernels).to_owned(),
                None => self.kernels.get(name).map_or(name, String::as_str).to_owned(),
            },
            None => self.initial.machine.kernel.clone(),
        }
    }

    /// Returns a point's kernel if `kernel install` has put it there.
    pub fn installed(&self, point: &Settings) -> Option<&InstalledKernel> {
        self.initial.boot_setup.as_ref()?.installed_release(&self.release(point))
    }

    /// Returns which of the bundled kernels a point asks for. The testbed file's names are the user's own.
    pub fn variant(&self, point: &Settings) -> Option<KernelVariant> {
        let name = point.get(&self.role.key(column::KERNEL))?.as_str()?;
        if self.kernels.contains_key(name) {
            return None;
        }
        *self.installed(point)?.record.names.get(name)?
    }

    /// Returns the name of the fact in run.json that holds the checksum of a point's kernel.
    pub fn kernel_fact(&self, point: &Settings) -> String {
        match point.get(&self.role.key(column::KERNEL)) {
            Some(name) => format!("kernel_image.{name}"),
            None => "kernel_image".into(),
        }
    }

    pub fn changes_kernel(&self, point: &Settings) -> bool {
        self.entry(point).is_ok_and(|entry| entry.kernel != self.initial.machine.kernel)
    }

    /// Returns what to boot for a point, or why this host cannot.
    pub fn entry(&self, point: &Settings) -> Result<BootEntry, String> {
        let role = self.role;
        let machine = &self.initial.machine;
        let own_settings = factor::settings_of(role, point);
        let kernel = self.release(point);
        if let Some(name) = own_settings.get(column::KERNEL)
            && !self.initial.boot_setup.as_ref().is_some_and(|setup| setup.can_boot(&kernel))
        {
            let bootable = || self.initial.boot_setup.iter().flat_map(BootSetup::names);
            return Err(format!(
                "kernel={name}: the {role} can boot {}; {}",
                bootable().join(", "),
                how_to_get_kernel(&name.to_string(), self.kernels, bootable())
            ));
        }
        let installed = self.installed(point);
        let variant = self.variant(point);
        let mut mode = own_settings.get(column::IOMMU).and_then(Value::as_name::<IommuMode>);
        if let Some(name) = own_settings.get(column::KERNEL)
            && variant.is_some_and(KernelVariant::is_strict_only)
            && *mode.get_or_insert(IommuMode::Strict) == IommuMode::Lazy
        {
            return Err(format!(
                "kernel={name} has no lazy mode, since Fast & Safe changes how strict mode invalidates"
            ));
        }

        let for_modules =
            ModuleParameter::all_in(&own_settings).into_iter().map(|parameter| parameter.for_cmdline());
        let added =
            own_settings.get(column::CMDLINE).map(Value::to_string).into_iter().chain(for_modules).join(" ");
        let of_build = installed.into_iter().flat_map(|kernel| kernel.record.parameters.clone());
        let of_kernel =
            of_build.chain(variant.into_iter().flat_map(KernelVariant::boot_parameters)).join(" ");
        let parameters = cmdline::with_added(&cmdline::split(&machine.cmdline), &of_kernel);
        let mut parameters = cmdline::with_added(&parameters, &added);
        if let Some(mode) = mode {
            parameters = self
                .with_iommu_mode(&parameters, mode, &kernel)
                .map_err(|cause| format!("iommu={mode}: the {role}'s {cause}"))?;
        }
        if machine.needs_amd_iommu_for_its_cpus() && cmdline::turns_amd_iommu_off(&parameters) {
            return Err(format!(
                "amd_iommu=off also ends interrupt remapping, so the {role} would boot without its CPUs whose APIC id is 255 or more; take {}=passthrough as the baseline",
                role.key(column::IOMMU)
            ));
        }
        Ok(BootEntry { kernel, parameters, files: installed.map(|kernel| kernel.files.clone()) })
    }

    /// Returns `parameters` with those for `mode`. An error completes the words "the host's ...".
    fn with_iommu_mode(
        &self,
        parameters: &[String],
        mode: IommuMode,
        kernel: &str,
    ) -> Result<Vec<String>, String> {
        let machine = &self.initial.machine;
        let device = machine.device();
        if device.pci().address().is_none() {
            return Err(format!("{} is no PCI device", device.kind()));
        }
        if mode != IommuMode::Off && !machine.has_iommu {
            return Err("firmware describes no IOMMU; turn on VT-d, AMD-Vi or the SMMU there".into());
        }
        let spelling = machine.spelling_for(kernel);
        // Kernels that are too old to obey the generic parameters may not overrule lazy mode either.
        if mode == IommuMode::Lazy && machine.iommu_traits.lacks_lazy_mode && spelling == Spelling::Generic {
            return Err(why_always_strict(machine));
        }
        let vendor = machine.iommu_vendor.ok_or("IOMMU is of an unknown make")?;
        cmdline::with_mode(parameters, mode, vendor, spelling)
            .ok_or_else(|| "SMMU can only be turned off in firmware; use passthrough".into())
    }
}

/// Returns the words that follow "the host's", for one whose virtual IOMMU forces strict mode.
fn why_always_strict(machine: &Machine) -> String {
    let evidence = match &machine.iommu_traits.strict_line {
        Some(line) => format!("its kernel logs `{line}`"),
        None => "VT-d's caching mode is on".into(),
    };
    let in_qemu = match machine.iommu_vendor {
        _ if !machine.is_qemu => "",
        Some(IommuVendor::Amd) => ", since no release of QEMU up to 10.2 has an AMD IOMMU that allows it",
        _ => {
            ", or give the guest first-stage tables, which QEMU has from 10.0 on (x-scalable-mode=on,x-flts=on)"
        }
    };
    format!(
        "IOMMU is a virtual one under which Linux forces strict mode ({evidence}); leave lazy out{in_qemu}"
    )
}
