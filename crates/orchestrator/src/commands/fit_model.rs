//! `iommu-lab fit-model`.

use anyhow::{Result, bail};
use iommu_lab_analysis::Summary;
use iommu_lab_analysis::fits::{self, Model, Selection, text};
use iommu_lab_analysis::summary::caveats;
use iommu_lab_model::{CpuFit, Excluded, Fit, Request};
use iommu_lab_types::{Gbps, Nanos, describe};
use itertools::Itertools;
use serde_json::{Value, json};

use super::results::Results;
use crate::base::error::bad_input;
use crate::base::{text_file, ui};
use crate::cli::{FitArgs, FitMethod, Regime};

const NONE_IS_CPU_BOUND: &str = "no point is CPU-bound";

pub fn run(args: &FitArgs) -> Result<()> {
    if args.model == Regime::Cpu
        && (args.l0.is_some() || !args.predict_m.is_empty() || !args.target_gbps.is_empty())
    {
        return Err(bad_input(
            "--l0, --lm, --predict-m and --target-gbps are about translation; drop --model cpu",
        ));
    }
    let results = Results::load_one(args.input.as_ref(), &args.columns)?;
    let models = fit_models(args, &results)?;
    let answers = models.iter().map(|model| Answer { model, regime: args.model }).collect_vec();
    let refusals =
        answers.iter().filter_map(|answer| Some(answer.within_group(answer.refusal()?))).collect_vec();
    let is_refused = refusals.len() == answers.len();
    let json = match &answers[..] {
        [answer] if args.by.is_empty() => answer.json()?,
        _ => {
            json!({ "by": args.by, "groups": answers.iter().map(Answer::json).collect::<Result<Vec<_>>>()? })
        }
    };
    let json = serde_json::to_string_pretty(&json)?;
    let text = answers.iter().filter_map(Answer::text).join("\n\n");
    if !text.is_empty() {
        ui::result(if args.json { &json } else { &text })?;
    }
    answers.iter().flat_map(Answer::warnings).for_each(ui::warn);
    if is_refused {
        bail!("cannot fit the model: {}", refusals.join("\n\n"));
    }
    for refusal in &refusals {
        ui::warn(format_args!("no fit for {}", refusal.lines().next().unwrap_or_default()));
    }
    // Someone else's run, or an archived one, can be read-only.
    if let Some(folder) = &results.folder
        && let Err(error) = text_file::replace(&folder.path.join("fit.json"), json)
    {
        ui::warn(format_args!("{error:#}"));
    }
    Ok(())
}

/// Fits each group of points, and adds the answers to `--predict-m` and `--target-gbps`.
fn fit_models(args: &FitArgs, results: &Results) -> Result<Vec<Model>> {
    let request = match (args.l0.zip(args.lm), args.method) {
        (Some((l0, lm)), _) => Request::Given { l0: Nanos(l0), lm: Nanos(lm) },
        (None, FitMethod::Relative) => Request::Relative,
        (None, FitMethod::TwoPoint) => Request::TwoPoint,
    };
    let filters = args.narrowing.to_filters();
    let selection = Selection { filters, by: args.by.clone(), page_bytes: args.page_bytes };
    let mut models = fits::fit(&results.summary, &selection, request)?;

    // A table of nothing but M and throughput has no setting to tell its points apart.
    let has_a_fit = |models: &[Model]| models.iter().any(|model| model.translation.is_ok());
    if models.iter().all(Model::has_one_point)
        && !has_a_fit(&models)
        && let Some(apart) = results.dataset.with_rows_apart()?
    {
        let by_row = fits::fit(&Summary::of(&apart)?, &selection, request)?;
        if has_a_fit(&by_row) {
            ui::warn("no setting tells the rows apart, so each is taken for a point of its own");
            models = by_row;
        }
    }

    let mut notes = caveats::interval_notes(&results.summary.sweep);
    notes.retain(|note| note.is_about_few_samples());
    for fit in models.iter_mut().flat_map(|model| &mut model.translation) {
        for m in &args.predict_m {
            fit.predict(*m);
        }
        for gbps in &args.target_gbps {
            fit.add_target(Gbps(*gbps));
        }
        fit.warnings.extend(notes.iter().map(ToString::to_string));
    }
    Ok(models)
}

/// One group's models, as far as they were asked for.
struct Answer<'a> {
    model: &'a Model,
    regime: Regime,
}

impl Answer<'_> {
    fn translation(&self) -> Option<&Fit> {
        if self.regime == Regime::Translation { self.model.translation.as_ref().ok() } else { None }
    }

    fn cpu(&self) -> Option<&CpuFit> {
        self.model.cpu.as_ref()?.as_ref().ok()
    }

    fn refusal(&self) -> Option<String> {
        if self.regime == Regime::Cpu {
            return self
                .model
                .cpu
                .as_ref()
                .map_or(Some(NONE_IS_CPU_BOUND.into()), |cpu| cpu.as_ref().err().cloned());
        }
        let refusal = self.model.translation.as_ref().err()?;
        let other = if self.cpu().is_some() {
            ". The CPU-bound points have a model of their own, which --model cpu fits alone"
        } else {
            ""
        };
        Some(format!("{}{other}{}", refusal.cause, left_out(&refusal.excluded)))
    }

    fn within_group(&self, text: String) -> String {
        if self.model.group.is_empty() { text } else { format!("{}: {text}", describe(&self.model.group)) }
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(fit) = self.translation() {
            warnings.extend_from_slice(&fit.warnings);
        }
        match &self.model.cpu {
            Some(Ok(fit)) => warnings.extend_from_slice(&fit.warnings),
            Some(Err(cause)) if self.translation().is_some() => {
                warnings.push(format!("no CPU model: {cause}"))
            }
            _ => {}
        }
        warnings.into_iter().map(|warning| self.within_group(warning)).collect()
    }

    fn json(&self) -> Result<Value> {
        let mut answer = match (self.translation(), &self.model.translation) {
            (Some(fit), _) => serde_json::to_value(fit)?,
            (None, Err(refusal)) if self.regime == Regime::Translation => {
                json!({ "error": refusal.cause, "excluded": refusal.excluded })
            }
            (None, _) => self.refusal().map_or(json!({}), |cause| json!({ "error": cause })),
        };
        answer["cpu_model"] = serde_json::to_value(self.cpu())?;
        if !self.model.group.is_empty() {
            answer["group"] = serde_json::to_value(&self.model.group)?;
        }
        Ok(answer)
    }

    fn text(&self) -> Option<String> {
        let translation = self.translation().map(|fit| {
            let headline = ui::pairs(&text::headline(fit));
            let table = ui::table(&text::measured_against_predicted(fit));
            format!("{headline}\n\n{table}{}", left_out(&fit.excluded))
        });
        let cpu = self.cpu().map(|fit| {
            format!("{}\n\n{}", ui::pairs(&text::cpu_headline(fit)), ui::table(&text::cpu_points(fit)))
        });
        if translation.is_none() && cpu.is_none() {
            return None;
        }
        let heading = (!self.model.group.is_empty()).then(|| format!("== {}", describe(&self.model.group)));
        Some([heading, translation, cpu].into_iter().flatten().join("\n\n"))
    }
}

fn left_out(excluded: &[Excluded]) -> String {
    let paragraph = |(reason, points)| format!("\n\nleft out ({reason}):\n  {points}");
    text::left_out(excluded).into_iter().map(paragraph).join("")
}
