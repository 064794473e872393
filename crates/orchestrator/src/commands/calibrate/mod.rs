//! `iommu-lab calibrate`.

mod data;
mod text;

use anyhow::{Context, Result};
use iommu_lab_sim::calibration::{self, MIN_POINTS, Observation};
use iommu_lab_sim::{Machine, PRESETS, Scenario};
use iommu_lab_types::describe;
use itertools::Itertools;

use super::results::Results;
use crate::base::error::bad_input;
use crate::base::{text_file, ui};
use crate::cli::CalibrateArgs;
use crate::config::SimulatedMachine;
use data::Data;

/// This preset is of an emulator, and so no base for hardware unless it is asked for.
const EMULATOR: &str = "qemu";

/// A preset with what the data states of the machine, and the points that it can run.
struct Base {
    preset: SimulatedMachine,
    machine: Machine,
    points: Vec<Observation>,
    /// Why each of the other points is unsupported.
    refusals: Vec<String>,
}

pub fn run(args: &CalibrateArgs) -> Result<()> {
    let out = args.out.display();
    let is_taken =
        || bad_input(format!("{out} exists, and is not replaced; move it away, or give --out another name"));
    if args.out.symlink_metadata().is_ok() {
        return Err(is_taken());
    }
    let named = args
        .base
        .as_ref()
        .map(|name| SimulatedMachine::preset(name.strip_prefix("sim:").unwrap_or(name)))
        .transpose()?;
    let mut results = Results::load_one(Some(&args.input), &args.columns)?;
    results.narrow(&args.narrowing.to_filters())?;
    let data = Data::of(&results)?;
    let base = match named {
        Some(preset) => Base::of(preset, &data)?,
        None => best_base(&data)?,
    };
    let first_refusal = base.refusals.first().map(|reason| format!(", such as {reason}")).unwrap_or_default();
    let unsupported = format!(
        "the simulator cannot run {} of the {} points{first_refusal}",
        base.refusals.len(),
        data.points.len()
    );
    if base.points.len() < MIN_POINTS {
        let cause =
            if base.refusals.is_empty() { format!("there are {}", base.points.len()) } else { unsupported };
        return Err(bad_input(format!(
            "a calibration needs {MIN_POINTS} points with a throughput, and {cause}; sweep the modes and the flows or the MTU"
        )));
    }
    if !base.refusals.is_empty() {
        ui::warn(format_args!("{unsupported}; they are left out"));
    }
    if let Some(folder) = args.out.parent() {
        text_file::create_folder(folder)?;
    }

    ui::note(format_args!(
        "fitting {} to {} points, which takes up to a minute",
        base.preset.name,
        base.points.len()
    ));
    let known = data.stated.iter().map(|(key, _)| *key).collect_vec();
    let fit = calibration::fit(&base.machine, &known, &base.points)
        .context("a simulated trial failed; this is a fault in iommu-lab")?;
    let outcome =
        text::Outcome { preset: &base.preset, data: &data, point_count: base.points.len(), fit: &fit };
    if !text_file::create(&args.out, &outcome.file()?)? {
        return Err(is_taken());
    }
    ui::result(format_args!(
        "{}\n\nwrote {out}; `iommu-lab run EXPERIMENT --testbed sim:{out}` simulates it",
        outcome.summary()
    ))
}

/// Returns the preset that runs the most points, and of those the one that fits them best as it is.
fn best_base(data: &Data) -> Result<Base> {
    let names = PRESETS.iter().map(|(name, _)| *name).filter(|name| *name != EMULATOR);
    let all: Vec<Base> = names.map(|name| Base::of(SimulatedMachine::preset(name)?, data)).try_collect()?;
    let scored = all
        .into_iter()
        .max_set_by_key(|base| base.points.len())
        .into_iter()
        .map(|base| (calibration::misfit(&base.machine, &base.points).unwrap_or(f64::INFINITY), base));
    Ok(scored.min_by(|a, b| a.0.total_cmp(&b.0)).context("there is no preset")?.1)
}

impl Base {
    fn of(preset: SimulatedMachine, data: &Data) -> Result<Self> {
        let mut machine = preset.machine.clone();
        for (key, value) in &data.stated {
            machine = machine
                .with(key, value)
                .map_err(|problem| bad_input(format!("the data gives {key} = {value}: {problem}")))?;
        }
        machine.make_room_for(data.most_cores, data.largest_mtu);
        machine.defaults.extend(data.defaults.clone());
        let (points, refusals) = data
            .points
            .iter()
            .map(|point| {
                let settings = Scenario::without_unread(&machine, &point.settings)
                    .map_err(|reason| format!("{} ({reason})", describe(&point.settings)))?;
                Ok(Observation { settings, figures: point.figures.clone() })
            })
            .partition_result();
        Ok(Self { preset, machine, points, refusals })
    }
}
