//! Two hosts and a controller, each a network namespace of this test's own. The hosts run a real sshd.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::common::{BINARY, Ran, Row, expect, rows};
use crate::pauses::Pauses;

/// The controller's and the host's addresses on their management veth differ in the last number.
const HOSTS: [(&str, &str); 2] = [("dut", "10.201.1"), ("generator", "10.201.2")];
const PORT: u16 = 2222;
const BRIEF: &str = "name = 'test'\nruns = 1\nwarmup = '200ms'\nduration = '1s'\n";
/// Hides the namespaces that other tests are making, and leaves one that was never finished, as a
/// container engine can. `ip link show` then prints an error although it succeeds, in every test alike.
const STALE_NAMESPACE: &str = "mount -t tmpfs tmpfs /run/netns; touch /run/netns/stale";
/// Prints the settings of TCP and the firewall that the tests change.
pub const TCP_TUNING: &str =
    "cd /proc/sys/net/ipv4; cat tcp_congestion_control tcp_ecn tcp_rmem; nft list ruleset";

pub struct Lab {
    folder: TempDir,
    sshds: Vec<Child>,
    agents: Vec<Child>,
    pub pauses: Pauses,
}

impl Lab {
    /// The NICs under test are the two ends of one veth, down and without addresses.
    pub fn new() -> Self {
        let lab = Self::unlinked();
        lab.sh(
            "dut",
            &format!(
                "ip link add data numrxqueues 4 numtxqueues 4 type veth peer data netns {}",
                lab.namespace("generator")
            ),
        );
        lab
    }

    /// With a bridge of this MTU between the NICs.
    pub fn switched(mtu: u32) -> Self {
        let lab = Self::unlinked();
        lab.sh("controller", "ip link add switch up type bridge");
        for (host, _) in HOSTS {
            let peer = lab.namespace(host);
            lab.sh("controller", &format!("ip link add port-{host} type veth peer data netns {peer}; ip link set port-{host} mtu {mtu} master switch up"));
        }
        lab
    }

    fn unlinked() -> Self {
        assert!(nix::unistd::geteuid().is_root(), "network namespaces need root; scripts/test uses sudo");
        let mut lab = Self {
            folder: tempfile::Builder::new().prefix("iommu-lab-").tempdir().unwrap(),
            sshds: Vec::new(),
            agents: Vec::new(),
            pauses: Pauses::from_now(),
        };
        for name in ["controller", "dut", "generator"] {
            expect(0, Command::new("ip").args(["netns", "add", &lab.namespace(name)]));
            lab.sh(name, "ip link set lo up");
        }
        lab.sh("controller", "mkdir -p .ssh /run/sshd; for key in key host_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done; ssh-keygen -q -t ecdsa -N '' -f other_host_key");
        // Whatever a login file prints must not reach a parser.
        lab.write(".bashrc", "echo 'Welcome'; printf 'no line end' >&2\n");
        let mut known_hosts = String::new();
        for (host, network) in HOSTS {
            let peer = lab.namespace(host);
            lab.sh("controller", &format!("ip link add {host} up type veth peer management netns {peer}; ip address add {network}.1/24 dev {host}"));
            lab.sh(host, &format!("ip address add {network}.2/24 dev management; ip link set management up"));
            known_hosts += &format!("[{network}.2]:{PORT} {}", lab.read("host_key.pub"));
        }
        lab.serve("", "", "");
        lab.write("known_hosts", &known_hosts);
        lab.write("test.toml", BRIEF);
        lab.testbed("counters = 'none'");
        lab
    }

    /// Starts both sshds anew, with further settings and variables. `mounts` is run first, and what it
    /// mounts is seen by their logins alone.
    pub fn serve(&mut self, settings: &str, variables: &str, mounts: &str) {
        let folder = self.folder.path().display().to_string();
        self.write("sshd_config", &format!(
            "Port {PORT}\nHostKey {folder}/other_host_key\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/key.pub\nStrictModes no\n\
             PidFile none\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n\
             SetEnv HOME={folder} PATH={folder}/bin:/usr/bin:/bin {variables}\n{settings}\n"
        ));
        self.sshds.drain(..).for_each(end);
        for (host, _) in HOSTS {
            let script =
                format!("{STALE_NAMESPACE}\n{mounts}\nexec /usr/sbin/sshd -D -f {folder}/sshd_config");
            self.sshds.push(self.within(host, "sh").args(["-ec", &script]).spawn().unwrap());
            wait_until(|| self.sh(host, "ss -Htln").contains(&PORT.to_string()));
        }
    }

    /// Puts a script in the place of a tool on both hosts.
    pub fn wrap(&self, tool: &str, script: &str) {
        self.write(&format!("bin/{tool}"), &format!("#!/bin/sh\n{script}\n"));
        self.sh("controller", "chmod +x bin/*");
    }

    /// Writes `testbed.toml`, with further keys for the DUT.
    pub fn testbed(&self, dut_keys: &str) {
        let section = |number: usize, keys: &str| {
            let (host, network) = HOSTS[number - 1];
            let state = self.path(&format!("{host}-state"));
            format!(
                "[{host}]\nssh = 'root@{network}.2:{PORT}'\nnic = 'data'\naddress = '10.201.0.{number}/24'\n\
                 identity_file = 'key'\nknown_hosts = 'known_hosts'\nstate_dir = {state:?}\nboot_timeout = 20\n{keys}\n"
            )
        };
        self.write("testbed.toml", &(section(1, dut_keys) + &section(2, "")));
    }

    /// Gives the DUT's veth the place in sysfs that a NIC at 98:00.0 has, below a strict `dmar3`.
    /// Returns the testbed key for it.
    pub fn pci_sysfs(&self) -> String {
        let device = "sys/devices/pci0000:97/0000:97:05.0/0000:98:00.0";
        self.write(&format!("{device}/iommu_group/type"), "DMA\n");
        for offer in
            ["events/iotlb_lookup", "events/iotlb_hit", "events/iommu_mrds", "format/filter_requester_id"]
        {
            self.write(&format!("sys/bus/event_source/devices/dmar3/{offer}"), "");
        }
        for (link, target) in
            [("sys/class/net/data/device", device), (&format!("{device}/iommu"), "sys/class/iommu/dmar3")]
        {
            fs::create_dir_all(self.path(target)).unwrap();
            fs::create_dir_all(self.path(link).parent().unwrap()).unwrap();
            symlink(self.path(target), self.path(link)).unwrap();
        }
        format!("sysfs_root = {:?}\n", self.path("sys"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn namespace(&self, name: &str) -> String {
        format!("{}-{name}", self.folder.path().file_name().unwrap().display())
    }

    pub fn within(&self, name: &str, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.namespace(name)]).arg(program.as_ref());
        command.current_dir(&self.folder).env("HOME", self.folder.path()).env_remove("SSH_AUTH_SOCK");
        command
    }

    #[track_caller]
    pub fn sh(&self, name: &str, script: &str) -> String {
        expect(0, self.within(name, "sh").args(["-ec", script])).stdout
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.within("controller", BINARY);
        command.args(shlex::split(line).unwrap());
        command
    }

    /// A brief experiment with these options, into the folder `out`.
    pub fn run_command(&self, options: &str) -> Command {
        self.command(&format!("run test.toml --out out {options}"))
    }

    /// Every run that succeeds also shows that its figures follow from its raw files.
    #[track_caller]
    pub fn run(&self, status: i32, options: &str) -> Ran {
        let ran = expect(status, &mut self.run_command(options));
        if status == 0 {
            crate::common::recompute::check_recompute_of_any_results(&self.path("out"));
        }
        ran
    }

    pub fn spawn(&self, options: &str) -> Child {
        self.run_command(options)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    }

    /// Brings both NICs up with their addresses, as `provision` would.
    pub fn connect_nics(&self) {
        for (host, number) in [("dut", 1), ("generator", 2)] {
            self.sh(host, &format!("ip link set data up; ip address add 10.201.0.{number}/24 dev data"));
        }
    }

    /// Starts an agent that holds the key, and returns its socket.
    pub fn agent(&mut self) -> PathBuf {
        let socket = self.path("agent");
        self.agents.push(
            Command::new("ssh-agent").args(["-D", "-a"]).arg(&socket).stdout(Stdio::null()).spawn().unwrap(),
        );
        wait_until(|| socket.exists());
        // The right key is not the agent's first.
        self.sh("controller", "export SSH_AUTH_SOCK=agent; ssh-add -q other_host_key key");
        socket
    }

    pub fn trials(&self) -> Vec<Row> {
        rows(self.path("out/trials.csv"))
    }

    pub fn cells(&self, column: &str) -> Vec<String> {
        self.trials().iter().map(|row| row[column].clone()).collect()
    }

    /// A file of the only trial, or of any one.
    pub fn raw(&self, name: &str) -> PathBuf {
        self.path("out/trials").read_dir().unwrap().next().unwrap().unwrap().path().join(name)
    }

    /// Adds to `test.toml`.
    pub fn experiment(&self, more: &str) {
        self.write("test.toml", &format!("{BRIEF}{more}"));
    }

    /// The text of each finished trial's record.
    pub fn records(&self) -> Vec<String> {
        let folders =
            self.path("out/trials").read_dir().into_iter().flatten().map(|trial| trial.unwrap().path());
        let finished = folders.filter(|folder| folder.extension().is_none());
        finished.map(|folder| fs::read_to_string(folder.join("trial.json")).unwrap()).collect()
    }

    pub fn finished_trials(&self) -> usize {
        self.records().len()
    }

    /// The bytes that the DUT has received, if it has exactly one flow with data.
    pub fn received(&self) -> Option<u64> {
        // Any of the ports, since a trial passes over one whose last flow is still closing.
        let flows = self.sh("dut", "ss -Htni state established 'sport >= :5201 and sport <= :5712'");
        let counts = flows.split_whitespace().filter_map(|word| word.strip_prefix("bytes_received:"));
        counts.exactly_one().ok().map(|bytes| bytes.parse().unwrap())
    }

    /// Processes on a host with this name.
    pub fn processes(&self, host: &str, name: &str) -> Vec<u32> {
        let is_named =
            |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim() == name);
        self.pids(host).into_iter().filter(is_named).collect()
    }

    /// The processes that serve logins to a host.
    pub fn sessions(&self, host: &str) -> Vec<u32> {
        let sshds = [self.processes(host, "sshd"), self.processes(host, "sshd-session")].concat();
        sshds.into_iter().filter(|pid| !self.is_listener(*pid)).collect()
    }

    /// Ends every SSH connection to a host. False if there was none.
    pub fn cut(&self, host: &str) -> bool {
        self.sessions(host).into_iter().inspect(|pid| signal(*pid, Signal::SIGKILL)).count() > 0
    }

    /// Whether nothing runs on the hosts but the two sshds that listen.
    pub fn is_idle(&self) -> bool {
        HOSTS.iter().flat_map(|(host, _)| self.pids(host)).all(|pid| self.is_listener(pid))
    }

    fn is_listener(&self, pid: u32) -> bool {
        self.sshds.iter().any(|sshd| sshd.id() == pid)
    }

    pub fn pids(&self, name: &str) -> Vec<u32> {
        let listed = Command::new("ip").args(["netns", "pids", &self.namespace(name)]).output().unwrap();
        String::from_utf8_lossy(&listed.stdout).split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    /// All that a run may change on the hosts, and leave behind.
    pub fn state(&self) -> String {
        let state_of = |(host, _)| {
            let nic = "ip -o link show data | grep -oE '[<,]UP|mtu [0-9]+'; ip -4 -br address show data | tr -s ' ' | cut -d' ' -f3-; ethtool -k data; ethtool -l data";
            format!(
                "{}{:?} {}\n",
                self.sh(host, nic),
                self.processes(host, "iperf"),
                self.path(&format!("{host}-state")).exists()
            )
        };
        HOSTS.map(state_of).concat()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        for name in ["controller", "dut", "generator"] {
            // Whatever is in our namespaces was started by this test.
            self.pids(name).into_iter().for_each(|pid| signal(pid, Signal::SIGKILL));
            Command::new("ip").args(["netns", "delete", &self.namespace(name)]).status().ok();
        }
        self.sshds.drain(..).chain(self.agents.drain(..)).for_each(end);
    }
}

pub fn end(mut child: Child) {
    child.kill().and_then(|()| child.wait()).ok();
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).ok();
}

#[track_caller]
pub fn wait_until(holds: impl FnMut() -> bool) {
    wait_up_to(Duration::from_secs(60), holds);
}

#[track_caller]
pub fn wait_up_to(limit: Duration, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + limit;
    while !holds() {
        assert!(Instant::now() < deadline, "waited {limit:?} in vain");
        std::thread::sleep(Duration::from_millis(20));
    }
}
