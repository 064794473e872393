//! `iommu-lab fit-model`.

use anyhow::{Context, Result, bail};
use iommu_lab_model::{Excluded, Request};
use iommu_lab_report::{Model, Selection, Summary, fit_text};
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
    let results = Results::load(args.input.as_slice(), &args.columns)?.pop().context("there is no input")?;
    let request = match (args.l0.zip(args.lm), args.method) {
        (Some((l0, lm)), _) => Request::Given { l0: Nanos(l0), lm: Nanos(lm) },
        (None, FitMethod::Relative) => Request::Relative,
        (None, FitMethod::TwoPoint) => Request::TwoPoint,
    };
    let selection =
        Selection { filters: args.filters.clone(), by: args.by.clone(), page_bytes: args.page_bytes };
    let mut models = results.summary.models(&selection, request)?;
    // A table of nothing but M and throughput has no setting to tell its points apart.
    if let Some(apart) =
        models.iter().all(Model::has_one_point).then(|| results.dataset.with_rows_apart()).flatten()
    {
        let by_row = Summary::of(&apart)?.models(&selection, request)?;
        if by_row.iter().any(|model| model.translation.is_ok())
            && !models.iter().any(|model| model.translation.is_ok())
        {
            ui::warn("no setting tells the rows apart, so each is taken for a point of its own");
            models = by_row;
        }
    }
    for fit in models.iter_mut().flat_map(|model| &mut model.translation) {
        args.predict_m.iter().for_each(|m| fit.predict(*m));
        args.target_gbps.iter().for_each(|gbps| fit.aim_at(Gbps(*gbps)));
        fit.warnings.extend(
            results.summary.interval_notes().into_iter().filter(|note| note.contains("firm interval")),
        );
    }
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
    let (json, text) =
        (serde_json::to_string_pretty(&json)?, answers.iter().filter_map(Answer::text).join("\n\n"));
    if !text.is_empty() {
        ui::result(if args.json { &json } else { &text })?;
    }
    answers.iter().flat_map(Answer::warnings).for_each(ui::warn);
    if is_refused {
        bail!("cannot fit the model: {}", refusals.join("\n\n"));
    }
    refusals.iter().for_each(|refusal| {
        ui::warn(format_args!("no fit for {}", refusal.lines().next().unwrap_or_default()))
    });
    // Someone else's run, or an archived one, can be read-only.
    if let Some(Err(error)) =
        results.folder.map(|folder| text_file::replace(&folder.path.join("fit.json"), json))
    {
        ui::warn(format_args!("{error:#}"));
    }
    Ok(())
}

/// One group's models, as far as they were asked for.
struct Answer<'a> {
    model: &'a Model,
    regime: Regime,
}

impl Answer<'_> {
    fn translation(&self) -> Option<&iommu_lab_model::Fit> {
        self.model.translation.as_ref().ok().filter(|_| self.regime == Regime::Translation)
    }

    fn cpu(&self) -> Option<&iommu_lab_model::CpuFit> {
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
        let lacking = self
            .model
            .cpu
            .iter()
            .filter(|_| self.translation().is_some())
            .filter_map(|cpu| cpu.as_ref().err());
        let own = [self.translation().map(|fit| &fit.warnings), self.cpu().map(|fit| &fit.warnings)];
        let all = own
            .into_iter()
            .flatten()
            .flatten()
            .cloned()
            .chain(lacking.map(|cause| format!("no CPU model: {cause}")));
        all.map(|warning| self.within_group(warning)).collect()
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
            let (headline, table) =
                (ui::pairs(&fit_text::headline(fit)), ui::table(&fit_text::measured_against_predicted(fit)));
            format!("{headline}\n\n{table}{}", left_out(&fit.excluded))
        });
        let cpu = self.cpu().map(|fit| {
            format!(
                "{}\n\n{}",
                ui::pairs(&fit_text::cpu_headline(fit)),
                ui::table(&fit_text::cpu_points(fit))
            )
        });
        translation.as_ref().or(cpu.as_ref())?;
        let heading = (!self.model.group.is_empty()).then(|| format!("== {}", describe(&self.model.group)));
        Some([heading, translation, cpu].into_iter().flatten().join("\n\n"))
    }
}

fn left_out(excluded: &[Excluded]) -> String {
    let paragraph = |(reason, points)| format!("\n\nleft out ({reason}):\n  {points}");
    fit_text::left_out(excluded).into_iter().map(paragraph).join("")
}
