//! `trend`, with its error rates on synthetic nights.

use std::fs;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::Value;

use crate::Desk;
use crate::common::assert_near;

const NIGHTS: usize = 30;
const NOISE: f64 = 0.015;

fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

/// Writes a CSV for each night, with one figure of two metrics for each point, and returns what `trend` says of them.
/// `level` gives the true throughput of a night and a point.
fn trend(
    desk: &Desk,
    random: &mut Rng,
    [nights, points]: [usize; 2],
    level: impl Fn(usize, usize) -> f64,
) -> Value {
    for night in 0..nights {
        let mut noisy = |figure: f64| figure * (1.0 + NOISE * normal(random));
        let rows = (0..points)
            .map(|point| format!("{},{},{}\n", point + 1, noisy(80.0 * level(night, point)), noisy(300.0)))
            .join("");
        fs::write(
            desk.path(&night.to_string()),
            format!("flows,throughput_gbps,iotlb_misses_per_mib\n{rows}"),
        )
        .unwrap();
    }
    desk.run(0, &format!("trend {} --json", (0..nights).join(" "))).json()
}

fn list<'a>(answer: &'a Value, kind: &str) -> &'a [Value] {
    answer[kind].as_array().unwrap()
}

fn night(shift: &Value, end: &str) -> usize {
    shift[end].as_str().unwrap().parse().unwrap()
}

/// Returns the percentages of placed steps, of slides found after 20 flat nights and after none, and of false alarms.
fn rates(points: usize, tries: usize) -> [f64; 4] {
    let (desk, mut random, mut counts) = (Desk::new(), Rng::with_seed(19), [0; 4]);
    let falls =
        |shift: &&Value| shift["metric"] == "throughput_gbps" && shift["change_pct"].as_f64().unwrap() < 0.0;
    for _ in 0..tries {
        let first_slow = random.usize(5..=25);
        let stepped =
            trend(
                &desk,
                &mut random,
                [NIGHTS, points],
                |night, _| if night < first_slow { 1.0 } else { 0.95 },
            );
        counts[0] += u32::from(
            list(&stepped, "steps")
                .iter()
                .find(falls)
                .is_some_and(|step| night(step, "after").abs_diff(first_slow) <= 1),
        );
        for (count, flat) in [(1, 20), (2, 1)] {
            let sliding = trend(&desk, &mut random, [flat + 10, points], |night, _| {
                0.99_f64.powi((night + 1).saturating_sub(flat) as i32)
            });
            counts[count] += u32::from(list(&sliding, "slides").iter().any(|slide| falls(&slide)));
        }
        let steady = trend(&desk, &mut random, [NIGHTS, points], |_, _| 1.0);
        counts[3] += u32::from(list(&steady, "steps").len() + list(&steady, "slides").len() > 0);
    }
    let rates = counts.map(|count| 100.0 * f64::from(count) / tries as f64);
    println!("{points} points, {tries} tries: step, slide, early slide and false alarm in {rates:?}%");
    rates
}

#[test]
fn steps_and_slides_are_found_and_noise_seldom_raises_an_alarm() {
    let [step, slide, _, false_alarm] = rates(1, 20);
    assert!(step >= 90.0 && slide >= 90.0 && false_alarm <= 10.0);
}

#[test]
#[ignore = "takes minutes; scripts/test --full runs it"]
fn slow_the_trends_error_rates() {
    for (points, tries) in [(1, 1000), (21, 200)] {
        let [step, slide, _, false_alarm] = rates(points, tries);
        assert!(step >= 95.0 && slide >= 95.0 && false_alarm <= 5.0);
    }
}

#[test]
fn a_change_is_told_once_with_its_points_and_an_odd_night_is_none() {
    let (desk, mut random) = (Desk::new(), Rng::with_seed(1));
    let mut steps = |level: &dyn Fn(usize, usize) -> f64| {
        let answer = trend(&desk, &mut random, [NIGHTS, 9], level);
        assert_eq!(list(&answer, "slides").len(), 0, "{answer}");
        list(&answer, "steps").to_vec()
    };
    let found = steps(&|night, _| if (10..20).contains(&night) { 0.9 } else { 1.0 });
    let [regression, cure] = &found[..] else { panic!("{found:?}") };
    assert_eq!([night(regression, "before"), night(regression, "after"), night(cure, "after")], [9, 10, 20]);
    assert_eq!([&regression["is_worse"], &cure["is_worse"]], [true, false]);

    let [local] = &steps(&|night, point| if night >= 15 && point < 3 { 0.8 } else { 1.0 })[..] else {
        panic!()
    };
    assert_eq!(local["points"], serde_json::json!(["flows=1", "flows=2", "flows=3"]));
    assert_near(-local["change_pct"].as_f64().unwrap(), 20.0, 0.1);

    let short = steps(&|night, _| if (12..14).contains(&night) { 0.5 } else { 1.0 });
    assert_eq!(short.iter().map(|step| night(step, "after")).collect_vec(), [12, 14]);
    let unlike = steps(&|night, point| if night >= 15 && point < 2 { [0.9, 0.3][point] } else { 1.0 });
    // Two points that fall also move the median of all a little.
    let tens = unlike.iter().map(|step| (step["change_pct"].as_f64().unwrap() / 10.0).round());
    assert_eq!(tens.filter(|tens| *tens != 0.0).collect_vec(), [-1.0, -7.0]);

    assert_eq!(steps(&|night, _| if night == 12 { 0.5 } else { 1.0 }).len(), 0);
    let [last] = &steps(&|night, _| if night == 29 { 0.8 } else { 1.0 })[..] else { panic!() };
    assert!(last["text"].as_str().unwrap().contains("Only the last run"));
}

#[test]
fn runs_go_by_their_label_and_a_step_names_what_else_changed() {
    let desk = Desk::new();
    for day in [8, 3, 1, 6, 2, 7, 5, 4] {
        let kernel = if day < 5 { "fands" } else { "stock" };
        let settings = format!(
            "--set iommu=strict --set mtu=4000 --set flows=20 --set kernel={kernel} --set seed={day}"
        );
        let labels = format!("--label date=2027-01-0{day} --label commit=<b>{day}");
        desk.run(
            0,
            &format!("run small.toml --testbed sim:cascadelake-100g {settings} {labels} --out nights/{day}"),
        );
    }
    let answer = desk.run(0, "trend nights --json").json();
    let step = &answer["steps"][0];
    assert_eq!(
        [&step["metric"], &step["before"], &step["after"], &step["after_label"]],
        ["throughput_gbps", "nights/4", "nights/5", "2027-01-05"]
    );
    assert_eq!(step["also_changed"][0], "kernel: fands → stock");
    assert!(!desk.path("trend.html").exists());

    desk.run(0, "trend nights --label commit").says("Simulated: ");
    let page = fs::read_to_string(desk.path("trend.html")).unwrap();
    assert!(
        page.contains("median of the 7 before") && page.contains("Data: simulated") && !page.contains("<b>")
    );
    assert_eq!(desk.run(0, "trend nights/1 nights/2 --json").json()["can_tell"], false);
    desk.run(2, "trend nights --label build").says("no such label");
    desk.run(2, "trend nights --metric troughput_gbps").says("did you mean");
    desk.run(2, "trend nights --where flows=3").says("no point has");
    desk.run(2, "trend nights --out small.toml").says("no name for a report");
    fs::write(desk.path("real.csv"), "source,throughput_gbps\nmeasured,9\n").unwrap();
    desk.run(2, "trend nights real.csv").says("different sources");
}

#[test]
fn nights_without_a_figure_give_no_all_clear_and_hide_no_step() {
    let (desk, mut random) = (Desk::new(), Rng::with_seed(1));
    let dead = trend(&desk, &mut random, [12, 1], |night, _| if night < 8 { 1.0 } else { 0.0 });
    assert!(dead["can_tell"] == false && dead["headline"].as_str().unwrap().contains("no result above zero"));
    let later = trend(&desk, &mut random, [20, 1], |night, _| [1.0, 0.5][night / 10] * f64::from(night != 3));
    assert_eq!((&later["can_tell"], night(&later["steps"][0], "after")), (&true.into(), 10));
    let few = trend(&desk, &mut random, [6, 1], |night, _| [1.0, 0.6, 0.3][night / 2]);
    assert!(few["warnings"][0].as_str().unwrap().contains("vary widely"), "{few}");
}

#[test]
fn searches_are_followed_by_their_wall_and_compared_only_with_one_threshold() {
    let desk = Desk::new();
    let search = "run wall_search --set mtu=1500 --set runs=1 --set rate_gbps=120,140,160,180";
    for (night, mode) in ["off", "off", "off", "lazy", "lazy", "lazy"].iter().enumerate() {
        desk.run(0, &format!("{search} --set iommu={mode} --set seed={night} --out nights/{night}"));
    }
    let answer = desk.run(0, "trend nights --metric wall_gbps --json").json();
    assert_eq!(answer["steps"][0]["after"], "nights/3");
    desk.run(0, &format!("{search} --set iommu=lazy --set delivered=70% --out lax"));
    desk.run(2, "compare lax nights/5 --fail-below 5%").says("`delivered` is 70% in A and 98% in B");
    desk.run(0, "report lax --out page.html");
    desk.run(2, "trend nights --out page.html").says("no trend page");
}
