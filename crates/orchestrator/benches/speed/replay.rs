//! One trial's remote commands, recorded on the hosts and sent again with OpenSSH's own client.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use itertools::Itertools;

use crate::common::expect;
use crate::hosts::{DURATION, WARMUP};
use crate::lab::{Lab, end, wait_until};
use crate::median;

const HOSTS: [&str; 2] = ["10.201.1.2", "10.201.2.2"];
/// Every remote command runs under `timeout -k`.
const RECORDER: &str = r#"[ "$1" = -k ] || exec /usr/bin/timeout "$@"
began=$(date +%s%N)
/usr/bin/timeout "$@"
status=$?
printf '%s\0' "$began" "$(date +%s%N)" "$SSH_CONNECTION" "$@" >"$HOME/commands/$began"
exit $status"#;
/// A trial begins by starting the job that watches the NIC.
const FIRST_STEP: &str = "nft monitor";
const EDGE: &str = "section counts";
const LISTING: &str = "section processes";
/// As in `testbed/hosts/trial/window.rs`.
const LISTING_LEAD: Duration = Duration::from_millis(40);

struct Recorded {
    began: u64,
    ended: u64,
    host: &'static str,
    line: String,
}

/// `run` must have three trials. Commands that overlapped are sent at once, and the traffic's time is not counted.
pub fn overhead_ms(lab: &Lab, mut run: Command) -> f64 {
    lab.sh("controller", "mkdir commands");
    lab.wrap("timeout", RECORDER);
    expect(0, &mut run);
    lab.sh("controller", "rm bin/timeout; mkdir dut-state generator-state");
    let waves = waves(lab);
    let (first, second) = waves
        .iter()
        .positions(|wave| has(wave, FIRST_STEP))
        .dedup_by(|a, b| a + 1 == *b)
        .skip(1)
        .next_tuple()
        .unwrap();

    let ssh = |host: &str| {
        format!("ssh -F none -S {host} -i key -o UserKnownHostsFile=known_hosts -p 2222 root@{host}")
    };
    let start = |script: String| {
        let mut command = lab.within("controller", "sh");
        command.args(["-c", &script]).stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap()
    };
    let masters: [Child; 2] = HOSTS.map(|host| start(format!("exec {} -M -N", ssh(host))));
    wait_until(|| HOSTS.iter().all(|host| lab.path(host).exists()));
    // A socket in the file system reaches across namespaces, so no `ip netns exec` is counted.
    let send = |Recorded { host, line, .. }: &Recorded| {
        let mut command = Command::new("ssh");
        command
            .args(["-F", "none", "-o", "ProxyCommand=false", "-S"])
            .arg(lab.path(host))
            .args([host, line.as_str()]);
        assert!(command.stdin(Stdio::null()).stdout(Stdio::null()).status().unwrap().success(), "{line}");
    };
    let trial = || {
        let (began, mut due, mut edges) = (Instant::now(), None, 0);
        for wave in &waves[first..second] {
            // As in our own trial, the window runs from one reading of the counters to the next.
            // A listing that came after the window's close waited for nothing.
            if edges < 2 && (has(wave, EDGE) || has(wave, LISTING)) {
                let edge = *due.get_or_insert_with(|| Instant::now() + WARMUP);
                let start = if has(wave, EDGE) { edge } else { edge - LISTING_LEAD };
                thread::sleep(start.saturating_duration_since(Instant::now()));
            }
            if has(wave, EDGE) {
                (due, edges) = (Some(Instant::now() + DURATION), edges + 1);
            }
            thread::scope(|scope| {
                for commands in wave.iter().into_group_map_by(|command| command.host).into_values() {
                    scope.spawn(|| commands.into_iter().for_each(send));
                }
            });
        }
        assert_eq!(edges, 2, "the two hosts' readings did not overlap");
        (began.elapsed() - WARMUP - DURATION).as_secs_f64() * 1e3
    };
    let overhead = median(11, trial);
    masters.into_iter().for_each(end);
    lab.sh("controller", "rm -r dut-state generator-state");
    overhead
}

fn has(wave: &[Recorded], words: &str) -> bool {
    wave.iter().any(|command| command.line.contains(words))
}

/// In their order, those that overlapped together.
fn waves(lab: &Lab) -> Vec<Vec<Recorded>> {
    let read = |file: std::io::Result<fs::DirEntry>| {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        let mut fields = text.split_terminator('\0');
        let (began, ended, connection) = fields.next_tuple().unwrap();
        Recorded {
            began: began.parse().unwrap(),
            ended: ended.parse().unwrap(),
            host: HOSTS.into_iter().find(|host| connection.contains(host)).unwrap(),
            line: format!(
                "export LC_ALL=C IOMMU_LAB_SHELL=$$ PATH=$PATH:/usr/sbin; timeout {}",
                shlex::try_join(fields).unwrap()
            ),
        }
    };
    let mut waves: Vec<Vec<Recorded>> = Vec::new();
    for command in lab.path("commands").read_dir().unwrap().map(read).sorted_by_key(|command| command.began) {
        match waves.last_mut().filter(|wave| wave.iter().any(|earlier| earlier.ended > command.began)) {
            Some(wave) => wave.push(command),
            None => waves.push(vec![command]),
        }
    }
    waves
}
