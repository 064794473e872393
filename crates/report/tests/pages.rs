//! From a CSV to its report.
#![allow(clippy::unwrap_used)]

use iommu_lab_analysis::{Origin, Summary, read_csv};
use iommu_lab_report::{Section, render};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn report(csv: &str) -> String {
    let summary = Summary::of(&read_csv(csv).unwrap()).unwrap();
    render(&[Section { origin: Origin::default(), summary, published: None, budget_pct: Some(5.0) }]).unwrap()
}

#[test]
fn text_stays_text_in_html_and_svg() {
    let page = report("cmdline,throughput_gbps\n=1+1,10\n</text><script>x</script>,20\n");
    assert!(!page.contains("<script") && page.matches("&lt;script&gt;").count() >= 2);
}

#[test]
fn the_report_charts_each_sweep_once_names_its_source_and_fetches_nothing() {
    let page = report(include_str!("../../../experiments/published/fast_and_safe.csv"));
    assert!(page.find("Published.").unwrap() < page.find("<svg").unwrap());
    // The headline's chart, four metrics by flows, four by ring size, the fit and its residuals.
    assert_eq!(page.matches("<svg").count(), 11);
    let within = page
        .replace("xmlns=\"http://www.w3.org/2000/svg\"", "")
        .replace("href=\"#", "")
        .replace("href=\"data:", "");
    assert!(["http:", "https:", "src=", "href=", "url("].iter().all(|request| !within.contains(request)));
    assert!(report("throughput_gbps\n10\n").contains("Source not stated."));
}

#[test]
fn settings_that_move_together_are_one_sweep() {
    let page = report("mtu,generator.mtu,throughput_gbps\n1500,1500,10\n9000,9000,20\n");
    assert!(page.contains("<h3>By mtu</h3>") && page.matches("<svg").count() == 2);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, cases: 128, ..ProptestConfig::default() })]

    #[test]
    fn any_table_that_is_read_can_be_reported(
        rows in "((off|strict|-),(1500|9000|-),(|0|NaN|4e3|1e-300|5|5\\.5),(|0|1|2|NaN|1e5|1e-300)\n){1,8}",
    ) {
        let page = report(&format!("iommu,mtu,throughput_gbps,mem_reads_per_page\nlazy,68,1,1\n{rows}"));
        prop_assert!(page.ends_with("</html>") && ![">NaN", " NaN", "\"NaN", " inf"].iter().any(|word| page.replace("is NaN", "").contains(word)));
    }
}
