//! Raw files that are no longer as the trial wrote them.

use proptest::prelude::*;

use super::*;

fn derive_after(name: &str, edit: impl Fn(&str) -> String) -> Result<Figures, Unreadable> {
    let mut files = Trial::own_client("{\"score\": 7}\n").raw_files();
    files.insert(name.into(), edit(files.text(name)));
    derive(&Settings::from([("workload".into(), Value::text("command"))]), &files)
}

#[test]
fn a_file_that_is_missing_or_cut_short_is_no_reason_to_fail_the_trial() {
    let error = |name, edit: fn(&str) -> String| derive_after(name, edit).unwrap_err().to_string();
    assert_eq!(error("generator.meter.out", |_| String::new()), "generator.meter.out is missing or empty");
    assert_eq!(
        error("dut.window-within.txt", |text| text[..900].into()),
        "dut.window-within.txt is cut short"
    );
    assert_eq!(error("dut.window-open.txt", |text| text.replace('@', "#")), "dut.window-open.txt is damaged");
    assert!(error("setup.json", |text| text[..50].into()).starts_with("setup.json is damaged"));
}

#[test]
fn a_file_that_was_edited_gives_its_figures_with_a_warning() {
    let figures = derive_after("generator.meter.out", |text| text.replace('7', "8")).unwrap();
    figures.assert_has(&[("score", 8.0)]);
    assert_eq!(figures.warnings, ["the raw file generator.meter.out was changed after the trial"]);
}

#[test]
fn a_collector_of_a_later_release_is_not_passed_over() {
    let trial = Trial::tcp().with_collector("later");
    assert!(
        derive(&trial.point, &trial.raw_files()).unwrap_err().to_string().contains("no collector `later`")
    );
}

proptest! {
    #![proptest_config(crate::base::testing::seeded())]

    #[test]
    fn any_number_in_any_file_gives_finite_figures_or_none(
        is_udp: bool,
        file: prop::sample::Index,
        place: prop::sample::Index,
        number in "0|1|-1|1e308|NaN|4294967295|18446744073709551615",
    ) {
        let trial = if is_udp { Trial::udp() } else { Trial::tcp() };
        let mut files = trial.with_collector("perf").raw_files();
        let (name, text) = files.get_index(file.index(files.len())).unwrap();
        let numbers: Vec<_> = regex::Regex::new("[0-9]+").unwrap().find_iter(text).map(|found| found.range()).collect();
        let mut edited = text.clone();
        edited.replace_range(place.get(&numbers).clone(), &number);
        files.insert(name.clone(), edited);
        if let Ok(figures) = derive(&Settings::new(), &files) {
            prop_assert!(figures.metrics.values().all(|figure| figure.is_finite()));
        }
    }
}
