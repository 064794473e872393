//! Snapshots whose reading was held up, or whose answer was late.

use super::rejections::assert_is_tried_again;
use super::*;

/// Gives further sections for the snapshot of an index.
type Extra = fn(usize) -> String;

/// Returns the clocks of a reading whose counts are those of second `index`. It took `before` seconds until
/// the counts, and `after` seconds from then on.
fn clocks(index: usize, before: f64, after: f64) -> String {
    let clock = |offset: f64| format!("{}\n{} 0", 1e6 + index as f64 + offset, 500.0 + index as f64 + offset);
    Sections::write("before", &clock(-before)) + &Sections::write("after", &clock(after))
}

/// Returns these sections for the snapshot at `wanted`, and none for the others.
fn only_at(wanted: usize, index: usize, sections: String) -> String {
    if index == wanted { sections } else { String::new() }
}

#[track_caller]
fn assert_stalled(trial: &Trial, role: Role) {
    assert_is_tried_again(trial, &format!("the {role} stalled while its counters were read"));
}

#[test]
fn a_delay_on_either_side_of_either_edges_counts_has_the_trial_tried_again() {
    let delays: [Extra; 5] = [
        |index| only_at(0, index, clocks(index, 0.5, 0.0)),
        |index| only_at(0, index, clocks(index, 0.0, 0.5)),
        |index| only_at(STEPS, index, clocks(index, 0.5, 0.0)),
        |index| only_at(STEPS, index, clocks(index, 0.0, 0.5)),
        // The collector's last sample ended half a second before the counts were read.
        |index| only_at(STEPS, index, Sections::write("began", "503.5")),
    ];
    for delay in delays {
        let mut on_dut = Trial::tcp();
        on_dut.dut.extra = delay;
        assert_stalled(&on_dut, Role::Dut);
        let mut on_generator = Trial::udp();
        on_generator.generator.extra = delay;
        assert_stalled(&on_generator, Role::Generator);
    }
}

#[test]
fn a_delay_is_found_although_half_the_other_readings_had_one() {
    let mut trial = Trial::tcp();
    trial.dut.extra = |index| clocks(index, 0.0, if index >= 2 { 0.5 } else { 0.0 });
    assert_stalled(&trial, Role::Dut);
}

#[test]
fn the_tolerated_delay_is_a_fiftieth_of_a_long_window() {
    let ten_seconds = |extra: Extra| {
        let mut trial = Trial::tcp();
        for host in [&mut trial.dut, &mut trial.generator] {
            host.steps = vec![host.steps[0].clone(); 10];
        }
        trial.dut.extra = extra;
        trial
    };
    ten_seconds(|index| only_at(10, index, clocks(index, 0.0, 0.18)))
        .accepted()
        .assert_has(&[("throughput_gbps", 20.0 / 10.09)]);
    assert_stalled(&ten_seconds(|index| only_at(10, index, clocks(index, 0.0, 0.22))), Role::Dut);
}

#[test]
fn a_host_that_is_always_slow_gives_the_true_rate() {
    let mut trial = Trial::tcp();
    trial.dut.extra = |index| clocks(index, 0.375, 0.125);
    trial.accepted().assert_has(&[("throughput_gbps", 2.0), ("window_s", 4.0)]);
}

#[test]
fn of_an_edge_that_was_read_again_the_last_reading_counts() {
    let trial = Trial::tcp();
    let delayed = trial.dut.snapshot(STEPS) + &clocks(STEPS, 0.0, 3.0);
    let read_again = trial.with_file("dut.window-close.txt", &delayed);
    read_again.accepted().assert_has(&[("throughput_gbps", 2.0), ("window_s", 4.0)]);
}

#[test]
fn the_series_joins_the_steps_around_a_delayed_reading() {
    let mut trial = Trial::tcp();
    trial.dut.extra = |index| only_at(2, index, clocks(index, 0.0, 0.5));
    let figures = trial.accepted();
    assert_eq!(figures.series("time_s"), [0.5, 2.0, 3.5]);
    assert_eq!(figures.series("throughput_gbps"), [2.0; 3]);
}

fn answered_after(seconds: f64) -> String {
    Sections::write("answer_time", &seconds.to_string())
}

/// Returns a trial of TCP whose second and third step each lack this share of their bytes.
fn with_a_dip(share: f64) -> Trial {
    let mut trial = Trial::tcp();
    let left = |bytes: u64| (bytes as f64 * (1.0 - share)) as u64;
    for step in &mut trial.dut.steps[1..3] {
        step.sockets = vec![(left(GIGABIT), 0); 2];
        step.nic_rx.0 = left(step.nic_rx.0);
    }
    trial
}

#[track_caller]
fn assert_froze(trial: &Trial, hosts: &str) {
    let rejection = trial.rejection();
    let cause = format!("{hosts} seems to have frozen");
    assert!(
        matches!(&rejection, Rejection::Disturbed(reason) if reason.starts_with(&cause)),
        "{rejection:?}"
    );
}

#[test]
fn a_late_answer_is_a_freeze_only_if_traffic_is_missing() {
    let late_at_the_dip = |extra: Extra, share| {
        let mut trial = with_a_dip(share);
        trial.generator.extra = extra;
        trial
    };
    // The dip has two steps, so twice its share of a second is missing.
    let answers: [(Extra, f64); 3] = [
        (|index| only_at(2, index, answered_after(0.3)), 0.1),
        (|index| only_at(2, index, answered_after(1.2)), 0.3),
        (|index| only_at(2, index, answered_after(4.0)), 0.5),
    ];
    for (extra, limit) in answers {
        assert_froze(&late_at_the_dip(extra, limit + 0.02), "the generator");
        assert_eq!(late_at_the_dip(extra, limit - 0.02).accepted().series("time_s"), [0.5, 2.0, 3.5]);
    }
    let punctual = late_at_the_dip(|index| only_at(2, index, answered_after(0.18)), 0.5);
    assert_eq!(punctual.accepted().series("time_s"), [0.5, 1.5, 2.5, 3.5]);
}

#[test]
fn datagrams_that_a_frozen_sender_sent_after_the_receivers_close_are_no_loss() {
    let mut trial = Trial::udp();
    trial.dut.steps[STEPS - 1].datagrams_read /= 2;
    trial.dut.steps[STEPS - 1].nic_rx = (52_100_000, 50_000);
    trial.generator.extra = |index| only_at(STEPS, index, answered_after(0.3));
    assert_froze(&trial, "the generator");
}

#[test]
fn a_paced_sender_that_was_a_second_late_froze_although_it_caught_up() {
    let paced = || Trial::tcp().with("rate_gbps", Value::Float(2.0));
    let mut late_sender = paced();
    late_sender.generator.extra = |index| only_at(2, index, answered_after(1.1));
    assert_froze(&late_sender, "the generator");
    late_sender.generator.extra = |index| only_at(2, index, answered_after(0.9));
    late_sender.accepted().assert_has(&[("throughput_gbps", 2.0)]);

    let mut late_receiver = paced();
    late_receiver.dut.extra = |index| only_at(2, index, answered_after(1.1));
    late_receiver.accepted().assert_has(&[("throughput_gbps", 2.0)]);
}

#[test]
fn a_dip_stands_if_the_hosts_answered_as_they_always_do() {
    let mut trial = with_a_dip(0.75);
    trial.dut.extra = |_| answered_after(1.5);
    trial.accepted().assert_has(&[("throughput_gbps", 1.25)]);
}

#[test]
fn a_late_close_is_a_freeze_if_no_other_step_can_show_the_usual_rate() {
    let mut trial = Trial::tcp();
    trial.dut.steps.truncate(1);
    trial.generator.steps.truncate(1);
    // The close was then read again, and that answer came in time.
    let late = trial.dut.snapshot(1) + &answered_after(2.0);
    assert_froze(&trial.with_file("dut.window-close.txt", &late), "the dut");
}

#[test]
fn a_sender_that_ran_well_above_its_rate_is_pointed_out() {
    let is_pointed_out = |asked: f64| {
        let warnings = Trial::udp().with("rate_gbps", Value::Float(asked)).accepted().warnings;
        warnings.concat().contains("well above `rate_gbps`")
    };
    assert!(is_pointed_out(0.75) && !is_pointed_out(0.85));
}
