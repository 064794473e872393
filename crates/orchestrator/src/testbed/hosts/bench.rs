//! One host's part in an experiment: what it may and can do, and its share of a point's settings.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, IommuMode, Settings, Value, column, describe};
use itertools::Itertools;

use crate::boot::{BootEntry, Loader, cmdline};
use crate::factor::{self, CMDLINE, CORES, Effect, FACTORS, Role};
use crate::host::{Host, Machine, Nic, NicSettings};
use crate::plan::{Group, Plan};
use crate::trouble::{fatal, unsupported};
use crate::ui;

/// A host as it was found, and its NIC as last read.
pub(super) struct Baseline {
    found: Nic,
    machine: Machine,
    /// The boot loader and its kernels, if the plan reboots this host.
    boot: Option<(Loader, Vec<String>)>,
    pub address: Ipv4Addr,
    pub facts: Facts,
    pub nic: Nic,
}

pub(super) struct Bench<'a> {
    pub host: &'a mut Host,
    pub base: &'a mut Baseline,
    pub kernels: &'a IndexMap<String, String>,
}

impl Baseline {
    /// Changes nothing.
    pub async fn of(host: &mut Host, plan: &Plan) -> Result<Self> {
        host.machine.nic_fault.clone().map_or(Ok(()), |fault| Err(fatal(fault)))?;
        let boot = if plan.reboots_host(host.role()) { Some(Loader::detect(host).await?) } else { None };
        let found = host.read_nic().await?;
        let configured =
            host.config.address.as_ref().and_then(|address| address.split('/').next()?.parse().ok());
        let own = found.ipv4.iter().find(|own| Some(**own) == configured).or(found.ipv4.first()).copied();
        let address = own.or(configured.filter(|_| !host.machine.nic_carries_ssh)).ok_or_else(|| {
            fatal(format!(
                "{} on the {} has no IPv4 address; give it one with `address` in the testbed file",
                host.machine.nic,
                host.role()
            ))
        })?;
        let mut facts = host.machine.facts.clone();
        facts.extend(found.iommu.map(|mode| ("iommu".into(), mode.to_string())));
        facts.insert("nic_settings".into(), describe(&nic_factors(&found)));
        Ok(Self { nic: found.clone(), found, machine: host.machine.clone(), boot, address, facts })
    }

    pub fn may_change_nic(&self) -> bool {
        !self.machine.nic_carries_ssh
    }
}

fn nic_factors(nic: &Nic) -> Settings {
    let read = |factor: &factor::Factor| match factor.effect {
        Effect::Nic { read, .. } => Some((factor.name.to_owned(), read(nic)?)),
        _ => None,
    };
    FACTORS.iter().filter_map(read).collect()
}

impl Bench<'_> {
    pub fn role(&self) -> Role {
        self.host.role()
    }

    pub async fn journal(&mut self) -> Result<()> {
        self.host.begin_journal(self.base.may_change_nic().then(|| self.base.found.settings.clone())).await?;
        match &self.base.boot {
            Some((loader, _)) => self.host.remember_boot(loader.clone()).await,
            None => Ok(()),
        }
    }

    /// The CPUs that `cores` confines this host to.
    pub fn cpus(&self, point: &Settings) -> Result<Option<Vec<u32>>, String> {
        let Some(cores) = point.get(&self.role().key(CORES)).and_then(Value::as_u32) else { return Ok(None) };
        let local = &self.host.machine.nic_cpus;
        let too_many =
            || format!("cores={cores}: the node of the {}'s NIC has {} CPUs", self.role(), local.len());
        Ok(Some(local.get(..cores as usize).ok_or_else(too_many)?.to_vec()))
    }

    pub fn changes_kernel(&self, point: &Settings) -> bool {
        self.entry(point).is_ok_and(|entry| entry.kernel != self.base.machine.kernel)
    }

    /// What to boot for a point, or why this host cannot.
    pub fn entry(&self, point: &Settings) -> Result<BootEntry, String> {
        let (role, machine, share) = (self.role(), &self.base.machine, self.role().share_of(point));
        let mut kernel = machine.kernel.clone();
        if let Some(name) = share.get(column::KERNEL).and_then(Value::as_str) {
            kernel = self.kernels.get(name).map_or(name, String::as_str).to_owned();
            let installed = self.base.boot.as_ref().map_or(&[][..], |(_, kernels)| kernels);
            if !installed.contains(&kernel) {
                return Err(format!(
                    "kernel={name}: the {role} can boot {}; name one under [kernels] in the testbed file",
                    installed.join(", ")
                ));
            }
        }
        let added = share.get(CMDLINE).and_then(Value::as_str).unwrap_or_default();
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

    /// The NIC's settings for a point: those found, with the point's on top. So a setting that was
    /// made by hand outlasts our reboots.
    pub fn wanted(&self, point: &Settings) -> Result<NicSettings, String> {
        let Baseline { found, nic, .. } = &*self.base;
        let mut wanted = NicSettings { up: true, ..found.settings.clone() };
        // Another kernel can have other settings, and lack some.
        wanted.features = nic
            .settings
            .features
            .iter()
            .map(|(name, now)| (name.clone(), *found.settings.features.get(name).unwrap_or(now)))
            .collect();
        wanted.addresses.extend(self.host.config.address.clone().filter(|_| found.ipv4.is_empty()));
        for (name, value) in self.role().share_of(point) {
            if let Some(Effect::Nic { set, .. }) = factor::find(&name).map(|factor| &factor.effect) {
                set(&mut wanted, nic, &value)
                    .map_err(|cause| format!("{name}={value} on the {}'s NIC: {cause}", self.role()))?;
            }
        }
        wanted.pinned_to = self.cpus(point)?;
        wanted.irqbalance &= wanted.pinned_to.is_none() || nic.irqs.is_empty();
        Ok(wanted)
    }

    pub async fn boot(&mut self, group: &Group) -> Result<()> {
        self.host.hold(self.host.config.boot_timeout).await?;
        if group.reboots.contains(&self.role()) {
            self.host.boot_once(&self.entry(&group.boot).map_err(unsupported)?).await?;
            self.host.machine.nic_fault.clone().map_or(Ok(()), |fault| Err(unsupported(fault)))?;
            self.refresh().await?;
            self.check_mode(&group.boot).map_err(unsupported)?;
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

    /// True if the host has rebooted.
    pub async fn recover(&mut self) -> Result<bool> {
        let has_booted = self.host.reconnect().await?;
        self.host.hold(Duration::ZERO).await?;
        self.host.stop_all_jobs().await?;
        self.refresh().await?;
        Ok(has_booted)
    }

    pub async fn refresh(&mut self) -> Result<()> {
        self.base.nic = self.host.read_nic().await?;
        Ok(())
    }

    /// Applies this host's share of a point, and reads it back. True if anything changed.
    pub async fn configure(&mut self, point: &Settings) -> Result<bool> {
        if !self.base.may_change_nic() {
            return Ok(false);
        }
        let wanted = self.wanted(point).map_err(unsupported)?;
        let state = self.host.converge(self.base.nic.clone(), &wanted).await?;
        self.base.nic = state.nic;
        let said =
            if state.complaints.is_empty() { String::new() } else { format!(" ({})", state.complaints) };
        self.check_nic(point).map_err(|mismatch| unsupported(mismatch + &said))?;
        Ok(state.changed)
    }

    /// Whether the last reading shows the point's labels to be true.
    pub fn check(&self, point: &Settings) -> Result<(), String> {
        self.check_mode(point).and_then(|()| self.check_nic(point))
    }

    fn check_mode(&self, point: &Settings) -> Result<(), String> {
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

    fn check_nic(&self, point: &Settings) -> Result<(), String> {
        let (role, nic) = (self.role(), &self.base.nic);
        for (name, asked) in role.share_of(point) {
            let Some(Effect::Nic { read, .. }) = factor::find(&name).map(|factor| &factor.effect) else {
                continue;
            };
            if read(nic).as_ref() != Some(&asked) {
                let found = read(nic).map_or("no single value".into(), |value| value.to_string());
                return Err(format!("{name}={asked} on the {role}'s NIC reads back as {found}"));
            }
        }
        let pinned = NicSettings { pinned_to: self.cpus(point)?, ..NicSettings::default() };
        let lacks_irqs = nic.irqs.is_empty() && !self.host.machine.nic_is_software();
        if pinned.pinned_to.is_some() && (lacks_irqs || !nic.misplaced_irqs(&pinned).is_empty()) {
            return Err(format!("cores: the interrupts of the {role}'s NIC cannot be held on those CPUs"));
        }
        Ok(())
    }

    /// The factors in force on this host, as last read, by plain name.
    pub fn observed(&self) -> Settings {
        let release = &self.host.machine.kernel;
        let kernel =
            self.kernels.iter().find(|(_, known)| *known == release).map_or(release, |(name, _)| name);
        let mut observed = nic_factors(&self.base.nic);
        observed.extend(self.base.nic.iommu.map(|mode| (column::IOMMU.into(), Value::text(mode))));
        observed.insert(column::KERNEL.into(), Value::text(kernel));
        observed
    }

    /// Features that the point does not name and that are no longer as found.
    pub fn side_effects(&self, point: &Settings) -> Option<String> {
        let (found, wanted) = (&self.base.found, self.wanted(point).ok()?);
        let moved = self.base.nic.features.iter().filter(|(name, now)| {
            let is_left_alone =
                wanted.features.get(*name).is_some_and(|on| found.settings.features.get(*name) == Some(on));
            let is_named = wanted.features.get(*name) == Some(&now.on);
            is_left_alone && !is_named && found.features.get(*name).is_some_and(|then| then.on != now.on)
        });
        let moved = moved.map(|(name, _)| name).join(", ");
        (!moved.is_empty()).then(|| {
            format!(
                "these offloads of the {}'s NIC changed along with those that were set: {moved}",
                self.role()
            )
        })
    }
}
