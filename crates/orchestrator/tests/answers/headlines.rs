//! A report answers its experiment's question, and tells the whole cost.

use regex::Regex;
use serde_json::Value;

use super::*;

/// Runs a bundled experiment on its own simulated machine, and returns the report's JSON and all its findings as one text.
fn answer(desk: &Desk, experiment: &str) -> (Value, String) {
    let ran = desk.run(0, &format!("run {experiment} --set runs=2 --fresh --out run"));
    let (json, findings) = findings_of(desk, "run");
    assert_eq!(ran.stdout.lines().last(), json["headline"].as_str());
    (json, findings)
}

fn findings_of(desk: &Desk, arguments: &str) -> (Value, String) {
    let json = desk.run(0, &format!("report {arguments} --json")).json();
    let [leading, further] =
        ["findings", "further_findings"].map(|key| json[key].as_array().unwrap().clone());
    assert!(leading.len() <= 5);
    let findings = leading.iter().chain(&further).map(|finding| finding["text"].as_str().unwrap()).join("\n");
    (json, findings)
}

fn headline(json: &Value) -> &str {
    json["headline"].as_str().unwrap()
}

fn leading_on<'a>(json: &'a Value, metric: &str) -> Option<&'a str> {
    json["findings"].as_array().unwrap().iter().find(|finding| finding["metric"] == metric)?["text"].as_str()
}

/// Returns a figure of the run's summary as a sentence has it.
fn figure_at(desk: &Desk, settings: &str, metric: &str) -> String {
    let matches = |row: &Row| {
        settings
            .split(' ')
            .all(|setting| setting.split_once('=').is_some_and(|(key, value)| row[key] == value))
    };
    let row = desk.rows("run/summary.csv").into_iter().filter(matches).exactly_one().unwrap();
    iommu_lab_types::significant(number(&row, metric), 4)
}

/// Five runs of each point, which differ by up to `noise`. Each point gives its settings, then its figures.
fn runs(header: &str, noise: f64, points: &[(&str, &[f64])]) -> String {
    let rows =
        points.iter().cartesian_product([-1.0, -0.5, 0.0, 0.5, 1.0]).map(|((settings, figures), step)| {
            format!(
                "measured,{settings},{}\n",
                figures.iter().map(|figure| figure * (1.0 + noise * step)).join(",")
            )
        });
    format!("source,{header}\n{}", { rows }.join(""))
}

fn first_chart(page: &str) -> &str {
    &page[page.find("<svg").unwrap()..page.find("</svg>").unwrap()]
}

/// Returns the texts that a chart draws, without those that show on hover.
fn texts(svg: &str) -> Vec<&str> {
    let text = Regex::new("<text[^>]*font-family[^>]*>([^<]*)<").unwrap();
    text.captures_iter(svg).map(|found| found.get(1).unwrap().as_str()).collect()
}

fn line_colours(svg: &str) -> Vec<&str> {
    let line = Regex::new(r##"<polyline fill="none" stroke="(#[0-9A-F]+)" stroke-width="4""##).unwrap();
    line.captures_iter(svg).map(|found| found.get(1).unwrap().as_str()).unique().collect()
}

#[test]
fn the_same_rate_at_more_cpu_is_a_cost() {
    let points: [(_, &[f64]); 3] = [
        ("passthrough", &[200.0, 22.0, 0.0]),
        ("lazy", &[200.0, 22.3, 400.0]),
        ("strict", &[200.0, 55.0, 410.0]),
    ];
    let csv = runs("iommu,throughput_gbps,cpu_pct,iotlb_misses_per_mib", 0.001, &points);
    let with_cores = csv.replace("source,", "source,cores,").replace("measured,", "measured,32,");
    let desk = Desk::with(&[("d.csv", &csv), ("cores.csv", &with_cores)]);
    let (json, findings) = findings_of(&desk, "d.csv --budget 5%");
    assert!(
        headline(&json).contains("throughput is the same")
            && headline(&json).contains("2.5 times as high with strict mode")
    );
    assert!(
        leading_on(&json, "cpu_pct_per_100_gbps")
            .unwrap()
            .contains("a load of 55.0% for 200.0 Gbps against 22.0%")
    );
    assert!(findings.contains("410.0"));
    let verdicts = json["budget"]["rows"].as_array().unwrap().iter().map(|row| {
        [
            &row["verdict"],
            &row["throughput"]["verdict"],
            &row["cpu"]["verdict"],
            &row["tail_latency"]["verdict"],
        ]
        .map(|word| word.as_str().unwrap())
        .join(" ")
    });
    assert_eq!(verdicts.collect_vec(), ["within within within cannot-tell", "over within over cannot-tell"]);
    assert!(headline(&findings_of(&desk, "cores.csv").0).contains("8.800 against 3.520 cores per 100 Gbps"));
    assert!(!desk.0.path().join("report.html").exists());
    let page = desk.report("d.csv --budget 5%");
    assert!(
        texts(first_chart(&page.says("can reach freed buffers until the next IOTLB flush").stdout))[0]
            .starts_with("CPU load")
    );
}

#[test]
fn a_slower_mode_at_the_same_load_takes_more_cpu_for_its_work_and_a_longer_tail_is_told() {
    let points: [(_, &[f64]); 2] =
        [("off,8", &[10.0, 1e5, 50.0, 100.0]), ("strict,8", &[5.0, 5e4, 50.0, 180.0])];
    let desk = Desk::with(&[(
        "d.csv",
        &runs("iommu,cores,throughput_gbps,requests_per_s,cpu_pct,latency_p99_us", 0.002, &points),
    )]);
    let (json, _) = findings_of(&desk, "d.csv");
    assert!(headline(&json).contains("the request rate is 50.0% lower"));
    assert!(leading_on(&json, "cpu_per_request_us").unwrap().contains("80.00 against 40.00 µs"));
    assert!(leading_on(&json, "latency_p99_us").unwrap().contains("80.0% higher"));
    assert!(
        headline(&findings_of(&desk, "d.csv --metric latency_p99_us").0).contains("180.0 against 100.0 µs")
    );
    desk.run(2, "report d.csv --metric latency_p99").says("did you mean `latency_p99_us`?");
}

#[test]
fn noise_is_no_finding_and_a_budget_cannot_tell_from_it() {
    let points: [(_, &[f64]); 2] = [("off", &[100.0, 50.0]), ("strict", &[97.0, 52.0])];
    let noisy = runs("iommu,throughput_gbps,latency_p99_us", 0.1, &points);
    let emulated =
        runs("iommu,throughput_gbps,latency_p99_us", 0.001, &points).replace("measured", "emulated");
    let desk = Desk::with(&[
        ("noisy.csv", &noisy),
        ("vm.csv", &emulated),
        ("once.csv", "iommu,throughput_gbps\noff,100\nstrict,99\n"),
    ]);
    let (json, _) = findings_of(&desk, "noisy.csv");
    assert!(
        headline(&json).contains("within noise with strict mode (95% interval -")
            && leading_on(&json, "latency_p99_us").is_none()
    );
    for file in ["noisy.csv", "vm.csv", "once.csv"] {
        assert_eq!(
            findings_of(&desk, &format!("{file} --budget 5%")).0["budget"]["rows"][0]["verdict"],
            "cannot-tell",
            "{file}"
        );
    }
    desk.run(0, "report noisy.csv --budget 200%").says("strict mode  within");
    desk.run(2, "report noisy.csv --budget 0.05").says("with its sign");
}

#[test]
fn an_experiment_about_misses_is_answered_with_their_count() {
    let desk = Desk::with(&[]);
    for (experiment, point) in [
        ("wall_hugepages --set mtu=1536,9000", "iommu=lazy kernel=hpa mtu=1536"),
        ("wall_lro --set mtu=1500,9000", "iommu=lazy rate_gbps=100 lro=true mtu=1500"),
        ("wall_mtu --set mtu=1536,9000", "iommu=lazy rate_gbps=200 mtu=9000"),
        ("wall_nics", "iommu=lazy mtu=1536"),
        ("wall_drops --set mtu=1536", "induced_drop_pct=3"),
    ] {
        let (json, _) = answer(&desk, experiment);
        assert!(headline(&json).starts_with("Simulated: "));
        assert!(
            headline(&json).contains(&figure_at(&desk, point, "iotlb_misses_per_mib")),
            "{experiment}: {json}"
        );
        assert!(
            leading_on(&json, "iotlb_misses_per_mib").unwrap().contains("misses per MiB"),
            "{experiment}"
        );
        assert!(texts(first_chart(&desk.report("run").stdout))[0].starts_with("IOTLB misses per MiB by "));
        for table in ["trials", "summary"] {
            assert_eq!(findings_of(&desk, &format!("run/{table}.csv")).0["headline"], json["headline"]);
        }
    }
}

#[test]
fn on_the_guests_the_headline_has_the_misses() {
    let desk = Desk::with(&[]);
    let folder =
        common::recompute::copy_of(&in_repository("crates/orchestrator/tests/formats/9d025b0/runs/guests"));
    let (json, _) = findings_of(&desk, &folder.path().join("run").display().to_string());
    assert!(
        headline(&json).starts_with("Emulated: ") && headline(&json).contains("misses per MiB"),
        "{json}"
    );
    assert!(leading_on(&json, "iotlb_misses_per_mib").is_some());
    assert!(json["machine"].as_str().unwrap().contains("driver e1000e, Linux 6.1.0"));
}

#[test]
fn the_wall_is_where_the_misses_step_up_and_a_full_link_is_none() {
    let desk = Desk::with(&[]);
    let (json, findings) = answer(&desk, "wall_rate --set rate_gbps=10.1,130.9,140.9,151,191.3,201.3");
    let [before, after] = ["130.9", "140.9"]
        .map(|rate| figure_at(&desk, &format!("iommu=lazy rate_gbps={rate}"), "iotlb_misses_per_mib"));
    assert!(before.starts_with("44") && (after.starts_with("52") || after.starts_with("53")));
    assert!(
        headline(&json)
            .contains(&format!("step up from {before} to {after} per MiB between 130.9 and 140.9 Gbps"))
    );
    assert!(
        headline(&json)
            .contains("With IOMMU off, there is no wall: the link is full at 188.3 Gbps. The simulator")
    );
    assert!(
        findings.contains("The smallest drop is 0%, at 10.1 Gbps.") && findings.contains("below IOMMU off")
    );

    // Delivery falls behind while the misses stay as they are, since the CPU is full.
    let points: [(_, &[f64]); 3] = [
        ("lazy,10", &[10.0, 400.0, 40.0]),
        ("lazy,20", &[20.0, 400.0, 80.0]),
        ("lazy,30", &[24.0, 400.0, 99.0]),
    ];
    desk.write(
        "cpu.csv",
        &runs("iommu,rate_gbps,throughput_gbps,iotlb_misses_per_mib,cpu_pct", 0.001, &points),
    );
    assert!(findings_of(&desk, "cpu.csv").1.contains("the limit is the CPU, so that is no IOTLB wall"));
}

#[test]
fn kernels_that_run_in_different_modes_of_their_own_are_said_to() {
    let desk = Desk::with(&[]);
    let run = "run kernels_compared --testbed sim:qemu --set kernel=control,fands --set runs=1";
    let clause = "also differ in their mode (lazy and strict)";
    assert!(!desk.run(0, &format!("{run} --out strict")).stdout.contains(clause));
    desk.run(0, &format!("{run} --unset iommu --out own")).says(clause);
    desk.run(0, "export own --out figures --format md,tex");
    for table in ["figures/summary.md", "figures/summary.tex"].map(|name| desk.read(name)) {
        assert!(table.contains("lazy") && table.contains("strict"), "{table}");
    }
}

#[test]
fn a_bundled_kernel_has_one_colour_whatever_it_is_compared_with() {
    let colours = |kernels: &[&str]| {
        let rows = kernels
            .iter()
            .zip(1..)
            .map(|(kernel, n)| format!("{kernel},5,{n}0\n{kernel},10,{n}5\n"))
            .join("");
        let desk = Desk::with(&[("a.csv", &format!("kernel,flows,throughput_gbps\n{rows}"))]);
        let page = desk.report("a.csv").stdout;
        line_colours(first_chart(&page)).into_iter().map(String::from).sorted().collect_vec()
    };
    let [vermillion, blue, green] = ["#D55E00", "#0072B2", "#009E73"];
    assert_eq!(colours(&["control", "fands"]), [blue, vermillion]);
    assert_eq!(colours(&["control", "hpa"]), [green, vermillion]);
    assert_eq!(colours(&["fands", "hpa", "mine"]), [blue, green, vermillion]);
}

#[test]
fn a_gain_from_hpa_comes_with_its_price_in_safety() {
    for (kernel, is_open) in [("hpa", true), ("fands", false)] {
        let csv = format!("kernel,throughput_gbps\nstock,50\n{kernel},90\n");
        let json = Desk::with(&[("a.csv", &csv)]).run(0, "report a.csv --json").json();
        assert_eq!(headline(&json).contains("leaves used buffers open to the device"), is_open, "{json}");
    }
}

#[test]
fn kernels_are_set_against_stock_and_get_the_colours() {
    let desk = Desk::with(&[]);
    let (json, _) = answer(&desk, "fands_flows --set flows=5,40");
    let [fands, stock] = ["fands", "stock"]
        .map(|kernel| figure_at(&desk, &format!("iommu=strict kernel={kernel} flows=40"), "throughput_gbps"));
    assert!(
        headline(&json).contains(&format!("with kernel=fands ({fands} against {stock} Gbps at flows=40")),
        "{}",
        headline(&json)
    );
    assert!(headline(&json).contains("Against IOMMU off"));
    assert!(desk.rows("run/summary.csv").iter().all(|row| row["baseline"] == "off"));

    let page = desk.report("run").stdout;
    let chart = first_chart(&page);
    assert_eq!(line_colours(chart).len(), 5);
    assert_eq!(
        texts(chart)
            .into_iter()
            .filter(|text| text.starts_with("off") && !text.contains("published"))
            .collect_vec(),
        ["off"]
    );
    assert!(page.find("sim:cascadelake-100g").unwrap() < page.find("class=\"headline\"").unwrap());
    assert!(!page.contains("<h2>Models"));
    for svg in page.split("<svg").skip(1) {
        assert!(texts(svg)[0].starts_with(char::is_uppercase) && !texts(svg)[0].starts_with("Data:"));
    }

    let before = desk.read("run/summary.csv");
    let (narrowed, findings) = findings_of(&desk, "run --where flows=5 --where kernel=stock,fands");
    assert!(
        !findings.contains("flows=40")
            && !findings.contains("preserve")
            && headline(&narrowed).contains("kernel=fands")
    );
    assert!(headline(&findings_of(&desk, "run --where kernel=fands").0).contains("Against IOMMU off"));
    desk.run(2, "report run --where flows=6").says("`flows` is 5, 40");
    assert_eq!(desk.read("run/summary.csv"), before);
}

#[test]
fn a_change_over_time_is_the_answer_where_it_is_the_question() {
    let desk = Desk::with(&[]);
    let ran = desk.run(0, "run wall_shuffling --set pool_hugepages=256 --out run");
    assert!(!ran.says("the IOTLB miss rate rises from").stderr.contains("drift"));
    let page = desk.report("run").stdout;
    assert!(!page.contains("outliers, drift") && !page.contains("wall_hugepages"));
    assert_eq!(texts(first_chart(&page))[0], "IOTLB misses per MiB by time");

    let (json, findings) = answer(&desk, "wall_hugepage_rate --set rate_gbps=100.7,181.2,221.5");
    assert!(headline(&json).contains("There is no wall") && !findings.contains("not compared"));
}

#[test]
fn advice_is_given_only_where_the_gain_is_the_iommus_and_the_paper_agrees() {
    let desk = Desk::with(&[]);
    let (_, findings) = answer(&desk, "wall_lro --set mtu=1500,9000 --set rate_gbps=200");
    assert!(
        !findings.contains("Consider LRO")
            && findings.contains("Whether LRO helps is in doubt: the paper measured 0.0%")
    );
    assert!(findings.contains("Consider a larger MTU") && findings.contains("No loss of security"));
    let (_, findings) = answer(&desk, "wall_nics");
    assert!(!findings.contains("Consider") && !findings.contains("not compared"));
    let (_, findings) = answer(&desk, "wall_dpdk --set packet_bytes=64,512");
    assert!(["LRO", "TSO", "MTU"].iter().all(|offload| !findings.contains(offload)), "{findings}");

    // Both sides gain a fifth, so the slowdown stays as it is.
    desk.write(
        "d.csv",
        &repeated(
            "iommu,mtu",
            &[("off,1500", 100.0), ("lazy,1500", 80.0), ("off,9000", 120.0), ("lazy,9000", 96.0)],
        ),
    );
    assert!(
        findings_of(&desk, "d.csv")
            .1
            .contains("Nothing shows that the gain from a larger MTU is the IOMMU's")
    );
}

#[test]
fn each_of_fourteen_inputs_has_its_legend_entry() {
    let points = ["off", "lazy", "strict"]
        .into_iter()
        .cartesian_product([1500, 3000, 9000])
        .map(|(mode, mtu)| format!("{mode},{mtu}"))
        .collect_vec();
    let desk = Desk::with(&[]);
    for input in 0..14 {
        let points = points.iter().map(|point| (point.as_str(), 50.0 + f64::from(input))).collect_vec();
        desk.write(&format!("{input}.csv"), &repeated("iommu,mtu", &points));
    }
    let page = desk.report(&(0..14).map(|input| format!("{input}.csv")).join(" ")).stdout;
    let legends = texts(&page[..page.find("B against A").unwrap()]);
    for (mode, letter) in ["off", "lazy", "strict"].into_iter().cartesian_product('A'..='N') {
        assert!(legends.contains(&format!("{mode}, {letter}").as_str()), "{mode}, {letter}");
    }
    assert!(
        !page.contains("B is input B") && page.contains("95% confidence, corrected for multiple comparisons")
    );
}

#[test]
fn a_question_is_checked_before_the_run_and_can_change_without_a_new_one() {
    let file = |top: &str| {
        format!("name = 'mine'\nruns = 2\n{top}\n[set]\niommu = 'lazy'\n[sweep]\nlro = [false, true]\n")
    };
    let desk = Desk::with(&[]);
    for (top, cause) in [
        ("metric = 'iotlb_misses_per_mb'", "`iotlb_misses_per_mib`"),
        ("baseline = { mtu = 1500 }", "the sweep is lro=false,true"),
        ("baseline = { lro = false, iommu = 'lazy' }", "exactly one factor"),
        ("baseline = 'stock'", "kernel=stock"),
        ("simulator = 'icelake'", "icelake-"),
    ] {
        desk.write("mine.toml", &file(top));
        desk.run(2, "run mine.toml").says("line 3").says(cause);
    }
    for top in ["baseline = { lro = false }", "Baseline = 'LRO = off'", "[baseline]\nlro = 'no'"] {
        desk.write("mine.toml", &file(top));
        desk.run(0, "run mine.toml --out run").says("Against lro=false, throughput");
    }
    desk.run(0, "run mine.toml --out run --set metric=iotlb_misses_per_mib")
        .says("is finished")
        .says("the IOTLB miss rate");
    desk.run(0, "run mine.toml --set lro=true").says("Throughput is").says("no comparison with lro=false");
}

#[test]
fn failed_runs_never_pass_for_a_mode_that_costs_nothing() {
    let points = [("off,1,ok,", 100.0), ("off,8,ok,", 100.0), ("strict,1,ok,", 100.0)];
    let hung = "strict,8,failed,NIC hang,measured,\n";
    let csv = repeated("iommu,flows,status,reason", &points) + hung;
    let desk = Desk::with(&[("all.csv", &csv), ("some.csv", &csv.replace("strict,8", "strict,1"))]);
    for (file, verdicts) in [("all.csv", vec!["within", "cannot-tell"]), ("some.csv", vec!["cannot-tell"])] {
        let (json, _) = findings_of(&desk, &format!("{file} --budget 5%"));
        assert!(headline(&json).ends_with("; failed runs at 1 point are left out."), "{json}");
        assert!(leading_on(&json, "status").unwrap().contains("NIC hang"));
        assert_eq!(
            json["budget"]["rows"].as_array().unwrap().iter().map(|row| &row["verdict"]).collect_vec(),
            verdicts
        );
    }
    let narrow = expect(0, iommu_lab(&desk.0, "report all.csv --budget 5%").env("COLUMNS", "40"));
    assert!(narrow.says("flows=8").stdout.lines().all(|line| line.chars().count() <= 40));
}

#[test]
fn no_cost_hides_behind_a_gain_a_smaller_cost_or_a_control() {
    let desk = Desk::with(&[]);
    let answer = |header: &str, points: &[(&str, &[f64])], options: &str| {
        desk.write("d.csv", &runs(header, 0.001, points));
        let (json, findings) = findings_of(&desk, &format!("d.csv {options}"));
        format!("{}\n{findings}", headline(&json))
    };
    let both_ways: [(_, &[f64]); 4] = [
        ("off,1", &[9.0, 100.0]),
        ("strict,1", &[9.0, 40.0]),
        ("off,8", &[9.0, 100.0]),
        ("strict,8", &[9.0, 130.0]),
    ];
    assert!(
        answer("iommu,flows,throughput_gbps,latency_p99_us", &both_ways, "")
            .lines()
            .next()
            .unwrap()
            .ends_with("but 30.0% higher at flows=8.")
    );

    let far_tail: [(_, &[f64]); 2] =
        [("off", &[9.0, 20.0, 50.0, 60.0]), ("strict", &[9.0, 22.0, 50.0, 900.0])];
    let header = "iommu,throughput_gbps,cpu_pct,latency_p99_us,latency_p999_us";
    assert!(answer(header, &far_tail, "").contains("But 99.9th percentile latency is 15.0 times as high"));

    let kernels: [(_, &[f64]); 4] = [
        ("passthrough,stock", &[90.0]),
        ("passthrough,mine", &[60.0]),
        ("strict,stock", &[40.0]),
        ("strict,mine", &[50.0]),
    ];
    assert!(
        answer("iommu,kernel,throughput_gbps", &kernels, "--baseline kernel=stock")
            .contains("With passthrough, against kernel=stock, throughput is 33.3% lower")
    );

    let peak: [(_, &[f64]); 3] = [("1500", &[9.0, 300.0]), ("4000", &[9.0, 900.0]), ("9000", &[9.0, 310.0])];
    assert!(
        answer("mtu,throughput_gbps,iotlb_misses_per_mib", &peak, "")
            .contains("to 900.0 at mtu=4000 to 310.0 at mtu=9000")
    );

    let drops: [(_, &[f64]); 2] = [("off", &[9.0, 1.0]), ("strict", &[9.0, 3.0])];
    assert!(!answer("iommu,throughput_gbps,drop_pct", &drops, "--metric drop_pct").contains("too few runs"));
    assert!(
        answer("iommu,throughput_gbps,drop_pct", &drops, "--baseline time_s=0")
            .starts_with("This run has no time series")
    );
}

#[test]
fn what_is_quoted_alone_still_says_that_it_is_simulated() {
    let desk = Desk::with(&[]);
    let (json, _) = answer(&desk, "mtu_sweep");
    assert_eq!(json["sources"], serde_json::json!(["simulated"]));
    desk.run(0, "report run --budget 5%").says(" in simulation");
    desk.run(0, "fit-model run").says("simulated Gbps");

    let points: [(&str, &[f64]); 4] =
        [("off,1500", &[90.0]), ("off,9000", &[95.0]), ("lazy,1500", &[70.0]), ("lazy,9000", &[80.0])];
    desk.write("own.csv", &runs("iommu,mtu,throughput_gbps", 0.01, &points));
    assert_eq!(findings_of(&desk, "own.csv").0["sources"], serde_json::json!(["measured"]));
    assert!(!desk.run(0, "report own.csv --budget 5%").stdout.contains("simulat"));
    desk.run(0, "report run own.csv --out both.html");
    assert!(desk.read("both.html").contains("95% intervals; where simulated, across seeds only."));
}

#[test]
fn a_comparison_of_kernels_shows_the_invalidations_that_they_save() {
    let desk = Desk::with(&[]);
    answer(&desk, "kernels_compared");
    desk.run(0, "report run");
    let page = desk.read("run/report.html");
    assert!(page.contains("IOTLB invalidations per MiB") && page.contains("invalidations/MiB"));
}
