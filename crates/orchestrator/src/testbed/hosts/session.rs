//! One host's part in an experiment: what it may and can do, and its share of a point's settings.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, Role, Settings, Value, column, describe};
use itertools::Itertools;

use super::ports::SocketList;
use super::retuning::Retuning;
use crate::base::error::{fatal, unsupported};
use crate::factor;
use crate::factor::tuning::{ARFS, CONGESTION, SMT};
use crate::host::boot::{Scheme, cmdline};
use crate::host::{Host, IPV6_MIN_MTU, Machine, Nic, NicSettings};

/// A host as it was found, and its NIC as last read.
pub(super) struct InitialState {
    pub found: Nic,
    pub machine: Machine,
    /// Known if the plan reboots this host.
    pub scheme: Option<Scheme>,
    pub address: Ipv4Addr,
    pub facts: Facts,
    pub nic: Nic,
    /// As the last trial ended.
    pub sockets: Option<SocketList>,
    pub retuning: Retuning,
    /// Since the link was last checked. The kernel may then hold a path MTU that is out of date.
    pub has_changed_mtu: bool,
}

pub(super) struct HostSession<'a> {
    pub host: &'a mut Host,
    pub base: &'a mut InitialState,
    pub kernels: &'a IndexMap<String, String>,
}

impl InitialState {
    /// Changes nothing.
    pub async fn of(host: &mut Host) -> Result<Self> {
        host.machine.nic_fault.clone().map_or(Ok(()), |fault| Err(fatal(fault)))?;
        let found = host.read_nic().await?;
        let address = host.address_for(&found).ok_or_else(|| {
            fatal(format!(
                "{} on the {} has no IPv4 address; give it one with `address` in the testbed file",
                host.machine.nic,
                host.role()
            ))
        })?;
        let mut facts = host.machine.facts.clone();
        facts.extend(found.iommu.map(|mode| ("iommu".into(), mode.to_string())));
        facts.insert("nic_settings".into(), describe(&nic_factors(&found)));
        facts.extend(factor::pause_remark(&found).map(|remark| ("nic_pause".into(), remark.into())));
        Ok(Self {
            retuning: Retuning::new(&host.machine, &found),
            // An earlier run, or the user, may have left one.
            has_changed_mtu: true,
            nic: found.clone(),
            found,
            machine: host.machine.clone(),
            scheme: None,
            address,
            facts,
            sockets: None,
        })
    }

    pub fn may_change_nic(&self) -> bool {
        !self.machine.nic_carries_ssh
    }
}

fn nic_factors(nic: &Nic) -> Settings {
    let read = |name: &str| Some((name.to_owned(), factor::read_from_nic(name, nic)??));
    factor::names().into_iter().filter_map(read).collect()
}

impl HostSession<'_> {
    pub fn role(&self) -> Role {
        self.host.role()
    }

    pub async fn journal(&mut self) -> Result<()> {
        self.host.begin_journal(self.base.may_change_nic().then(|| self.base.found.settings.clone())).await?;
        match self.base.scheme.as_ref().and_then(|scheme| scheme.loader.as_ref().ok()) {
            Some(loader) => self.host.remember_boot(loader.clone()).await,
            None => Ok(()),
        }
    }

    /// The NIC's settings for a point: those found, with the point's on top. So a setting that was
    /// made by hand outlasts our reboots.
    pub fn wanted(&self, point: &Settings) -> Result<NicSettings, String> {
        let InitialState { found, nic, .. } = &*self.base;
        let mut wanted = NicSettings { up: true, ..found.settings.clone() };
        // Another kernel can have other settings, and lack some.
        wanted.features = nic
            .settings
            .features
            .iter()
            .map(|(name, now)| (name.clone(), *found.settings.features.get(name).unwrap_or(now)))
            .collect();
        wanted.addresses.extend(self.host.config.address.clone().filter(|_| found.ipv4.is_empty()));
        for (name, value) in factor::settings_of(self.role(), point) {
            factor::set_on_nic(&name, &mut wanted, nic, &value)
                .map_err(|cause| format!("{name}={value} on the {}'s NIC: {cause}", self.role()))?;
        }
        if wanted.mtu < IPV6_MIN_MTU {
            wanted.addresses.retain(|address| !address.contains(':'));
        }
        // A boot that places the interrupts itself must not have them moved back.
        let affinity = |machine: &Machine| {
            cmdline::split(&machine.cmdline).into_iter().rfind(|word| word.starts_with("irqaffinity="))
        };
        if affinity(&self.host.machine) != affinity(&self.base.machine) {
            wanted.irq_cpus.clear();
        }
        wanted.pinned_to = self.irq_cpus(point)?;
        wanted.irqbalance &= wanted.pinned_to.is_none() || nic.irqs.is_empty();
        Ok(wanted)
    }

    /// True if the host has rebooted. `wait` is how long its peer may yet stay away.
    pub async fn recover(&mut self, wait: Duration) -> Result<bool> {
        let has_booted = self.host.reconnect().await?;
        self.host.hold(wait).await?;
        self.host.renew_journal().await?;
        self.host.stop_all_jobs().await?;
        self.host.release_fixtures().await?;
        // After a crash the host runs its default boot, which may lack the NIC until ours is back.
        if self.host.machine.nic_fault.is_none() {
            self.refresh().await?;
        }
        // A host that the plan reboots gets its boot back from us.
        if has_booted && self.base.scheme.is_none() {
            self.refuse_other_boot()?;
        }
        Ok(has_booted)
    }

    fn refuse_other_boot(&self) -> Result<()> {
        let boot = |machine: &Machine, nic: &Nic| {
            let mode = nic.iommu.map(|mode| format!(" (iommu={mode})")).unwrap_or_default();
            format!("{} with `{}`{mode}", machine.kernel, machine.cmdline)
        };
        match (boot(&self.base.machine, &self.base.found), boot(&self.host.machine, &self.base.nic)) {
            (then, now) if then == now => Ok(()),
            (then, now) => Err(fatal(format!(
                "the {} rebooted by itself: it ran {then}, and now runs {now}; boot it as it was to resume, or start anew with --fresh",
                self.role()
            ))),
        }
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
        let mut changed = false;
        if self.has_new_interface() && wanted.channels != self.base.found.settings.channels {
            // An RSS table or a flow rule fits the queues that it was made for.
            let channels = self.base.found.settings.channels.clone();
            changed |= self.converge(&NicSettings { channels, ..wanted.clone() }).await?.0;
            self.retune_nic(point).await?;
        }
        let (has_moved, mut complaints) = self.converge(&wanted).await?;
        changed |= has_moved;
        if self.retune_nic(point).await? {
            changed = true;
            (_, complaints) = self.converge(&wanted).await?;
        }
        let said = if complaints.is_empty() { String::new() } else { format!(" ({complaints})") };
        self.check_nic(point).map_err(|mismatch| unsupported(mismatch + &said))?;
        Ok(changed)
    }

    /// Returns whether anything changed, and what the tools said.
    async fn converge(&mut self, wanted: &NicSettings) -> Result<(bool, String)> {
        self.base.has_changed_mtu |= self.base.nic.settings.mtu != wanted.mtu;
        let state = self.host.converge(self.base.nic.clone(), wanted).await?;
        self.base.nic = state.nic;
        Ok((state.changed, state.complaints))
    }

    /// Whether the last reading shows the point's labels to be true.
    pub fn check(&self, point: &Settings) -> Result<(), String> {
        self.check_mode(point).and_then(|()| self.check_nic(point)).and_then(|()| self.check_speed(point))
    }

    fn check_nic(&self, point: &Settings) -> Result<(), String> {
        let (role, nic) = (self.role(), &self.base.nic);
        for (name, asked) in factor::settings_of(role, point) {
            let Some(found) = factor::read_from_nic(&name, nic) else { continue };
            if found.as_ref() != Some(&asked) {
                let found = found.map_or("no single value".into(), |value| value.to_string());
                return Err(format!("{name}={asked} on the {role}'s NIC reads back as {found}"));
            }
        }
        factor::check_lro(&factor::settings_of(role, point), nic)
            .map_err(|cause| format!("on the {role}'s NIC, {cause}"))?;
        let pinned = NicSettings { pinned_to: self.irq_cpus(point)?, ..NicSettings::default() };
        let is_balanced = nic.settings.irqbalance && !nic.irqs.is_empty();
        let lacks_irqs = nic.irqs.is_empty() && !self.host.machine.nic_is_software();
        if pinned.pinned_to.is_some()
            && (lacks_irqs || is_balanced || !nic.misplaced_irqs(&pinned).is_empty())
        {
            return Err(format!(
                "the interrupts of the {role}'s NIC cannot be held on the CPUs that the point asks for"
            ));
        }
        if point.get(&role.key(ARFS)) == Some(&Value::Bool(true))
            && factor::read_from_nic("feature.ntuple", nic).flatten() != Some(Value::Bool(true))
        {
            return Err(format!("{ARFS}=true: the {role}'s NIC has no ntuple filters on"));
        }
        Ok(())
    }

    /// The factors in force on this host, as last read, by plain name.
    pub fn observed(&self) -> Settings {
        let release = &self.host.machine.kernel;
        let kernel =
            self.kernels.iter().find(|(_, known)| *known == release).map_or(release, |(name, _)| name);
        let mut observed = nic_factors(&self.base.nic);
        let hardware_gro = factor::read_from_nic(factor::HARDWARE_GRO, &self.base.nic).flatten();
        observed.extend(hardware_gro.map(|on| (factor::HARDWARE_GRO.into(), on)));
        observed.extend(self.base.nic.iommu.map(|mode| (column::IOMMU.into(), Value::text(mode))));
        observed.insert(column::KERNEL.into(), Value::text(kernel));
        let tunables = &self.host.machine.tunables;
        observed.extend(
            (!tunables.congestion.is_empty()).then(|| (CONGESTION.into(), Value::text(&tunables.congestion))),
        );
        observed.extend(tunables.smt_in_force().map(|on| (SMT.into(), Value::Bool(on))));
        observed
    }

    /// Features that the point does not name and that are no longer as found.
    pub fn side_effects(&self, point: &Settings) -> Option<String> {
        let (found, wanted) = (&self.base.found, self.wanted(point).ok()?);
        let moved = self.base.nic.features.iter().filter(|(name, now)| {
            let is_left_alone =
                wanted.features.get(*name).is_some_and(|on| found.settings.features.get(*name) == Some(on));
            is_left_alone && found.features.get(*name).is_some_and(|then| then.on != now.on)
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
