//! `iommu-lab kernel list`.

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_analysis::DisplayTable;
use itertools::Itertools;
use serde::Serialize;

use super::target::Target;
use crate::base::ui;
use crate::host::boot::KernelRecord;

#[derive(Serialize)]
struct Listed {
    name: String,
    release: String,
    state: State,
    hashes: IndexMap<String, String>,
}

#[derive(Clone, Copy, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum State {
    /// The DUT's boot loader has an entry for it.
    Host,
    /// The testbed file names it, and the DUT lacks it.
    Missing,
    Installed,
    /// It is installed, but the testbed file gives its name to another.
    Hidden,
    Built,
}

pub async fn run(target: &Target, as_json: bool) -> Result<()> {
    let mut rows = Vec::new();
    if let Some((mut dut, named)) = target.connect().await? {
        let setup = dut.inspect().boot_setup().await?;
        let unnamed = setup.kernels.keys().filter(|release| !named.values().contains(release));
        for (name, release) in named.iter().chain(unnamed.map(|release| (release, release))) {
            let state = if setup.can_boot(release) { State::Host } else { State::Missing };
            rows.push(Listed {
                name: name.clone(),
                release: release.clone(),
                state,
                hashes: IndexMap::new(),
            });
        }
        for kernel in &setup.installed {
            rows.extend(rows_of(&kernel.record, |name| {
                if named.contains_key(name) { State::Hidden } else { State::Installed }
            }));
        }
    } else if let Some(kind) = target.guests() {
        ui::note(format_args!(
            "the guests are not running, so their own kernels are not listed; `iommu-lab vm up {kind}` starts them"
        ));
    }
    for kernel in target.store()?.named()? {
        if rows.iter().all(|row| row.release != kernel.record.release) {
            rows.extend(rows_of(&kernel.record, |_| State::Built));
        }
    }
    if as_json {
        return ui::result(serde_json::to_string_pretty(&rows)?);
    } else if rows.is_empty() && !target.can_be_built_for() {
        return ui::result("no kernel is installed; `iommu-lab kernel install` takes a .deb or an .rpm");
    } else if rows.is_empty() {
        return ui::result(format_args!(
            "no kernel is built; begin with `iommu-lab kernel build fands{}`",
            target.option()
        ));
    }
    let rows = rows.into_iter().map(|row| vec![row.name, row.release, row.state.to_string()]);
    ui::result(ui::table(&DisplayTable::new(["kernel", "release", "state"], rows.collect())))
}

fn rows_of(record: &KernelRecord, state: impl Fn(&str) -> State) -> Vec<Listed> {
    let row = |name: &String| Listed {
        name: name.clone(),
        release: record.release.clone(),
        state: state(name),
        hashes: record.hashes.clone(),
    };
    record.names.keys().map(row).collect()
}
