//! Checks the goodput and the point's labels against other counts of the same window.

use iommu_lab_types::column::{CONGESTION, CORE_GHZ};
use iommu_lab_types::{ByteRate, Direction, Role, Value};
use itertools::Itertools;

use super::freezes::{LateAnswer, check_for_freezes};
use super::goodput::{self, Datagram, Delivery, Step, receivers};
use super::metrics::{FREQUENCY_TOLERANCE, core_ghz, kernel_nic_counts};
use super::nic_check::NicBytes;
use super::setup::GoodputSource;
use super::snapshot::CLOSED_SOCKETS_JOB;
use super::stalls::check_steps;
use super::window::Span;
use super::{ParsedTrial, Rejection, disturbance};

/// The share by which the hosts may have read more datagrams than iperf counted.
const DATAGRAM_TOLERANCE: f64 = 0.02;
/// iperf does not count a flow's first few datagrams, with which it sets the flow up.
const SETUP_DATAGRAMS: usize = 10;

/// Returns the payload of the whole window in each direction, unless another count contradicts it.
pub(super) fn checked_deliveries(
    trial: &ParsedTrial<'_>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Delivery>, Rejection> {
    let span = trial.window.whole();
    let traffic = &trial.setup.traffic;
    check_connections(trial)?;
    check_congestion_control(trial)?;
    let deliveries = goodput::deliveries(trial, span)
        .ok_or_else(|| Rejection::failed("the counts of the traffic are missing"))?;
    let by_direction = trial.load.directions().iter().zip(&deliveries).collect_vec();
    if let Some((direction, _)) = by_direction.iter().find(|(_, delivery)| delivery.received.0 <= 0.0) {
        // Without inet_diag, ss still lists the sockets, but without their counts.
        let is_nic_busy =
            kernel_nic_counts(trial, span).is_some_and(|nic| nic.rx_bytes.max(nic.tx_bytes) > 1 << 20);
        let hint = if is_nic_busy && traffic.goodput.is_tcp() {
            ", by the sockets' counts; the NIC was busy, so the DUT's kernel may lack CONFIG_INET_DIAG"
        } else {
            ""
        };
        return Err(Rejection::Failed(format!("no data moved during the window ({direction}){hint}")));
    }
    check_for_stalls(trial)?;
    if !trial.setup.dut.is_bypassed && !traffic.goodput.is_disk() {
        for (direction, delivery) in by_direction {
            check_nic_bytes(trial, *direction, delivery, warnings)?;
        }
    }
    check_for_foreign_datagrams(trial)?;
    let active_flows = span.dut.end.sockets.since(&span.dut.start.sockets).active;
    if traffic.goodput == GoodputSource::TcpSockets && active_flows < traffic.bulk_flows {
        warnings.push("some flows were connected but moved no data during the window".into());
    }
    Ok(deliveries)
}

/// Accepts the throughput that a user's client states, if the NIC can have carried it.
pub(super) fn checked_claim(
    trial: &ParsedTrial<'_>,
    claimed: ByteRate,
    warnings: &mut Vec<String>,
) -> Result<Delivery, Rejection> {
    if claimed.0 <= 0.0 {
        return Err(Rejection::failed("no data moved, by the client's own count"));
    }
    let span = trial.window.whole();
    if let (Some(nic), Some(window)) = (kernel_nic_counts(trial, span), span.dut.length()) {
        let traffic = NicBytes {
            bytes: nic.rx_bytes.saturating_add(nic.tx_bytes),
            packets: nic.rx_packets.saturating_add(nic.tx_packets),
            payload: claimed.0 * window.0,
            wasted: max_retransmitted_bytes(trial),
            window,
        };
        traffic.check_path(warnings)?;
        // This is only a warning, since the client's protocol may carry more than it chooses to count.
        if traffic.foreign_pct().is_some() {
            warnings.push("the NIC counted more bytes than the client's own throughput explains".into());
        }
    }
    Ok(Delivery { received: claimed, sent: None })
}

/// A number in `core_ghz` is a false label if most cores ran at another. `max` only lifts the limit.
pub(super) fn check_frequency(trial: &ParsedTrial<'_>) -> Result<(), Rejection> {
    let Some(asked) = trial.load.point.get(CORE_GHZ).and_then(Value::as_f64) else { return Ok(()) };
    let seen = core_ghz(trial, trial.window.whole());
    match seen.get(seen.len() / 2) {
        Some(usual) if (usual / asked - 1.0).abs() > FREQUENCY_TOLERANCE => {
            Err(Rejection::Unsupported(format!(
                "{CORE_GHZ}={asked}: most cores ran at about {usual:.1} GHz, as power, heat or firmware can enforce"
            )))
        }
        _ => Ok(()),
    }
}

/// A connection that closes within the window takes its count of bytes along.
fn check_connections(trial: &ParsedTrial<'_>) -> Result<(), Rejection> {
    let span = trial.window.whole();
    if span.dut.end.ended_jobs.contains_key(CLOSED_SOCKETS_JOB) {
        return Err(Rejection::failed(
            "connections closed faster than they could be counted; have the client print `throughput_gbps`",
        ));
    }
    let Some(expected) = trial.setup.traffic.connections else { return Ok(()) };
    let Some(host) = span.on(expected.counted_on) else { return Ok(()) };
    let lasted = host.end.sockets.since(&host.start.sockets).sockets;
    if lasted != expected.count {
        let reason = format!("{lasted} of {} connections lasted through the window", expected.count);
        return Err(Rejection::Failed(reason));
    }
    Ok(())
}

/// A route or a program can choose its own algorithm, and DCTCP turns into Reno where the peer refuses ECN.
fn check_congestion_control(trial: &ParsedTrial<'_>) -> Result<(), Rejection> {
    let Some(asked) = trial.load.point.get(CONGESTION).and_then(Value::as_str) else { return Ok(()) };
    if !trial.setup.traffic.goodput.is_tcp() {
        return Ok(());
    }
    let used = &trial.window.whole().dut.end.sockets.congestion_controls;
    match used.iter().find(|name| *name != asked) {
        Some(other) => {
            Err(Rejection::Failed(format!("{CONGESTION}={asked}, but the DUT's connections used {other}")))
        }
        None => Ok(()),
    }
}

fn check_for_stalls(trial: &ParsedTrial<'_>) -> Result<(), Rejection> {
    let step = |span: Span<'_>| Step::of(trial, span);
    let is_paced_sender =
        |role: Role| trial.load.rate.is_some() && receivers(&trial.load).contains(&role.peer());
    let with_late_answers = |span: Span<'_>| {
        let late_answers = Role::BOTH.into_iter().flat_map(|role| {
            let can_catch_up = is_paced_sender(role);
            let delays = trial.window.late_answers(role, span).into_iter();
            delays.map(move |delay| LateAnswer { role, delay, can_catch_up })
        });
        Some((step(span)?, late_answers.collect()))
    };
    check_for_freezes(&trial.window.well_timed_steps().filter_map(with_late_answers).collect_vec())?;

    let changed_firewall = disturbance::changed_firewall(trial.files);
    // A user's own client may pause on purpose.
    if trial.setup.traffic.goodput == GoodputSource::ClientOrSockets && changed_firewall.is_none() {
        return Ok(());
    }
    check_steps(&trial.window.steps().filter_map(step).collect_vec(), changed_firewall)
}

/// The DUT's NIC must have counted the payload in this direction, and not much else.
fn check_nic_bytes(
    trial: &ParsedTrial<'_>,
    direction: Direction,
    delivery: &Delivery,
    warnings: &mut Vec<String>,
) -> Result<(), Rejection> {
    let dut = trial.window.whole().dut;
    let window = dut.length().ok_or_else(|| Rejection::failed("the window is empty"))?;
    let nic = dut.nic_counts().ok_or_else(|| {
        Rejection::failed("the NIC's byte counts are missing, or were reset during the window")
    })?;
    let (bytes, packets) = if direction == Direction::Rx {
        (nic.rx_bytes, nic.rx_packets)
    } else {
        (nic.tx_bytes, nic.tx_packets)
    };
    let payload = delivery.received.0 * window.0;
    let lost = delivery.sent.map_or(0.0, |sent| (sent.0 * window.0 - payload).max(0.0));
    let traffic = NicBytes { bytes, packets, payload, wasted: lost + max_retransmitted_bytes(trial), window };
    traffic.check_path(warnings)?;

    // Requests that run beside bulk flows are ours, though they are no part of the goodput.
    if trial.setup.traffic.has_side_traffic {
        return Ok(());
    }
    let Some(pct) = traffic.foreign_pct() else { return Ok(()) };
    if trial.setup.traffic.goodput == GoodputSource::ClientOrSockets {
        return Err(Rejection::Failed(format!(
            "{pct:.0}% of the NIC's bytes ({direction}) were not TCP on $port; keep to that port, or have the client print `throughput_gbps`"
        )));
    }
    Err(Rejection::Disturbed(format!(
        "{pct:.0}% of the bytes on the DUT's NIC ({direction}) were not ours; keep other traffic off it"
    )))
}

/// Returns the most bytes that the two hosts can have sent again.
fn max_retransmitted_bytes(trial: &ParsedTrial<'_>) -> f64 {
    let span = trial.window.whole();
    let segments =
        span.generator.into_iter().chain([span.dut]).filter_map(|host| host.retransmitted_segments());
    segments.map(|count| count as f64 * f64::from(trial.setup.traffic.path_mtu)).sum()
}

/// Another program's datagrams on the NIC look like ours. They show in that the hosts have read more,
/// from before iperf began until the window closed, than iperf did in its whole life.
fn check_for_foreign_datagrams(trial: &ParsedTrial<'_>) -> Result<(), Rejection> {
    let traffic = &trial.setup.traffic;
    let GoodputSource::Datagrams { bytes } = traffic.goodput else { return Ok(()) };
    let Some(bytes_by_iperf) = trial.outputs.received_bytes(traffic.bulk_flows) else { return Ok(()) };
    let datagram = Datagram::new(bytes, traffic.path_mtu);
    let counts = receivers(&trial.load)
        .filter_map(|role| datagram.count_read(trial.window.since_before_traffic(role)?));
    let by_hosts: f64 = counts.map(|count| count as f64).sum();
    let by_iperf = bytes_by_iperf as f64 / f64::from(bytes);
    if by_hosts > by_iperf * (1.0 + DATAGRAM_TOLERANCE) + (traffic.bulk_flows * SETUP_DATAGRAMS) as f64 {
        let reason = "UDP that is not ours crossed the NIC under test; keep other traffic off it";
        return Err(Rejection::Disturbed(reason.into()));
    }
    Ok(())
}
