//! `iommu-lab init`.

pub(crate) mod hosts;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::base::error::bad_input;
use crate::base::{text_file, ui};
use crate::cli::InitArgs;
use crate::config::{BUNDLED, FileKind};
use crate::shell::LoginSettings;
use crate::testbed::DEFAULT_FILE;

/// Tells Taplo, and the editors that use it, which schema each file has.
const EDITOR_RULES: &str = "\
[[rule]]
include = [\"experiments/*.toml\"]
schema.path = \"schemas/experiment.json\"

[[rule]]
include = [\"testbed.toml\"]
schema.path = \"schemas/testbed.json\"
";

pub async fn run(args: InitArgs) -> Result<()> {
    let (testbed, blank) = (args.folder.join(DEFAULT_FILE), hosts::blank());
    let is_blank = || fs::read_to_string(&testbed).is_ok_and(|text| text == blank);
    let is_users = testbed.symlink_metadata().is_ok() && !is_blank();
    let over_ssh = |destination| LoginSettings { destination, ..LoginSettings::default() };
    let dut = args.dut.map(over_ssh).or(args.local.then(LoginSettings::local));
    let (text, next) = match dut.map(|dut| (dut, args.generator.map(over_ssh))) {
        Some(_) if is_users => {
            return Err(bad_input(format!(
                "{} exists, and is never replaced; move it away, or name another folder",
                testbed.display()
            )));
        }
        Some((dut, Some(generator))) => (hosts::proposed(&dut, &generator).await?, "check the NICs"),
        Some((dut, None)) => (hosts::proposed_for_a_disk(&dut).await?, "check the disk"),
        None => (blank.clone(), "fill in `ssh` and `nic`"),
    };
    // The user may have filled it in while the hosts were looked at.
    if is_blank() {
        text_file::replace(&testbed, &text)?;
        ui::result(format_args!("wrote {}", testbed.display()))?;
    } else {
        write_if_absent(&testbed, &text)?;
    }
    let experiments =
        BUNDLED.iter().map(|(name, text)| (format!("experiments/{name}.toml"), (*text).to_owned()));
    let schemas = [FileKind::Experiment, FileKind::Testbed]
        .map(|kind| (format!("schemas/{kind}.json"), format!("{:#}\n", kind.schema())));
    for (name, text) in experiments.chain(schemas).chain([(".taplo.toml".into(), EDITOR_RULES.into())]) {
        write_if_absent(&args.folder.join(name), &text)?;
    }
    if !is_users {
        ui::note(format_args!(
            "next: {next} in {}, then run `iommu-lab provision` and `iommu-lab doctor`",
            testbed.display()
        ));
    }
    Ok(())
}

fn write_if_absent(path: &Path, text: &str) -> Result<()> {
    path.parent()
        .map(fs::create_dir_all)
        .transpose()
        .with_context(|| format!("cannot create the folder of {}", path.display()))?;
    let outcome = if text_file::create(path, text)? { "wrote" } else { "kept" };
    ui::result(format_args!("{outcome} {}", path.display()))
}
