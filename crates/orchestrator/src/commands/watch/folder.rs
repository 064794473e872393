//! Writes a watch as a run folder, with one trial for each device.

use std::path::{Path, PathBuf};

use anyhow::Result;
use iommu_lab_types::{Role, Source, TrialRecord, Value, column};

use super::recorder::Recorder;
use crate::base::error::bad_input;
use crate::base::raw_files::RawFiles;
use crate::config::{Experiment, Overrides};
use crate::measure::watch::{self, WatchedDevice};
use crate::plan::Trial;
use crate::run::folder::{Claim, Invocation, Manifest, RunFolder};

/// The folder of `--out`. It is claimed before the watch begins, so that a wrong one costs no time.
pub(super) struct Destination {
    path: PathBuf,
    _claim: Claim,
}

impl Destination {
    pub fn claim(path: &Path) -> Result<Self> {
        if RunFolder::exists(path) || !RunFolder::may_use(path) {
            return Err(bad_input(format!(
                "{} is not empty; give --out a new or empty folder",
                path.display()
            )));
        }
        Ok(Self { path: path.to_owned(), _claim: Claim::of(path)? })
    }

    pub fn write(&self, recorder: &Recorder, devices: &[&WatchedDevice], started_at: &str) -> Result<()> {
        let mut files = RawFiles::default();
        files.insert(watch::SETUP_FILE.into(), serde_json::to_string_pretty(&recorder.setup)?);
        files.insert(watch::RECORDING_FILE.into(), recorder.text.clone());
        let figures: Vec<_> =
            devices.iter().map(|device| watch::derive(&device.name, &files)).collect::<Result<_, _>>()?;

        let length_s = figures
            .iter()
            .find_map(|figures| figures.metrics.get(column::WINDOW_S))
            .map_or(0.0, |length| length.round());
        let names = devices.iter().map(|device| Value::text(&device.name)).collect();
        let experiment = Experiment::of_a_watch(watch::DEVICE, names, length_s);
        let machine = &recorder.host.machine;
        let login = &recorder.host.config.login;
        let logins = if login.is_local { Vec::new() } else { vec![login.destination.user_and_host()] };
        let is_hardware = devices.iter().any(|device| device.source == Source::Measured);
        let manifest = Manifest::new(
            &experiment,
            &Overrides::default(),
            &Invocation { logins, ..Invocation::default() },
            devices.len(),
            if is_hardware { Source::Measured } else { Source::Emulated },
            [(Role::Dut.to_string(), machine.facts_without_network())].into(),
        );
        let folder = RunFolder::create(self.path.clone(), manifest)?;
        for (index, ((device, figures), point)) in
            devices.iter().zip(figures).zip(experiment.points()).enumerate()
        {
            let mode = device.iommu.map(|mode| (column::IOMMU.to_owned(), Value::text(mode)));
            let record = TrialRecord {
                id: Trial::new(index, &point, 1, experiment.seed).id,
                point: index + 1,
                observed: mode
                    .into_iter()
                    .chain([(column::KERNEL.into(), Value::text(&machine.kernel))])
                    .collect(),
                boot_id: Some(machine.boot_id.clone()),
                started_at: started_at.into(),
                metrics: figures.metrics,
                details: figures.details,
                warnings: figures.warnings,
                ..TrialRecord::of(point, device.source)
            };
            let mut own_files = files.clone();
            own_files.extend(figures.files);
            folder.write_trial(&record, &own_files)?;
        }
        let tables = folder.tables()?;
        folder.write_tables(&tables.dataset, &tables.summary)
    }
}
