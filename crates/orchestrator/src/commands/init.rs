//! `iommu-lab init`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cli::InitArgs;
use crate::config::{BUNDLED, FileKind};
use crate::testbed::DEFAULT_FILE;
use crate::trouble::bad_input;
use crate::{starter, text_file, ui};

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
    let (testbed, blank) = (args.folder.join(DEFAULT_FILE), starter::blank());
    let is_users =
        testbed.symlink_metadata().is_ok() && fs::read_to_string(&testbed).ok().as_ref() != Some(&blank);
    let (text, next) = match args.dut.as_ref().zip(args.generator.as_ref()) {
        Some(_) if is_users => {
            return Err(bad_input(format!(
                "{} exists, and is never replaced; move it away, or name another folder",
                testbed.display()
            )));
        }
        Some((dut, generator)) => (starter::proposed(dut, generator).await?, "check the NICs"),
        None => (blank, "fill in `ssh` and `nic`"),
    };
    write(&testbed, &text, is_users)?;
    let experiments =
        BUNDLED.iter().map(|(name, text)| (format!("experiments/{name}.toml"), (*text).to_owned()));
    let schemas = [FileKind::Experiment, FileKind::Testbed]
        .map(|kind| (format!("schemas/{kind}.json"), format!("{:#}\n", kind.schema())));
    for (name, text) in experiments.chain(schemas).chain([(".taplo.toml".into(), EDITOR_RULES.into())]) {
        let path = args.folder.join(name);
        write(&path, &text, path.symlink_metadata().is_ok())?;
    }
    if !is_users {
        ui::note(format_args!(
            "next: {next} in {}, then run `iommu-lab provision` and `iommu-lab doctor`",
            testbed.display()
        ));
    }
    Ok(())
}

fn write(path: &Path, text: &str, is_users: bool) -> Result<()> {
    if is_users {
        return ui::result(format_args!("kept {}", path.display()));
    }
    path.parent()
        .map(fs::create_dir_all)
        .transpose()
        .with_context(|| format!("cannot create the folder of {}", path.display()))?;
    text_file::replace(path, text)?;
    ui::result(format_args!("wrote {}", path.display()))
}
