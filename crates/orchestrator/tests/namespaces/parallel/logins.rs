//! SSH as the user has it set up. `restore` logs in to both hosts and does little else.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::common::expect;
use crate::lab::{Lab, signal, wait_until};
use crate::terminal::Terminal;

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_alias_an_agent_and_hashed_known_hosts_are_used() {
    let mut lab = Lab::new();
    lab.write(
        ".ssh/config",
        "Host a\n HostName 10.201.1.2\nHost b\n HostName 10.201.2.2\nHost *\n Port 2222\n User root\n",
    );
    lab.sh(
        "controller",
        "ssh-keygen -q -H -f known_hosts; { echo 'a malformed line'; cat known_hosts; } >.ssh/known_hosts",
    );
    let section =
        |role, alias| format!("[{role}]\nssh = '{alias}'\nnic = 'data'\nstate_dir = {:?}\n", lab.path(role));
    lab.write("testbed.toml", &(section("dut", "a") + &section("generator", "b")));
    expect(1, &mut lab.command("restore")).says("no key logs in as root").says("ssh-add");

    let agent = lab.agent();
    expect(0, lab.command("restore").env("SSH_AUTH_SOCK", agent)).says("nothing to restore");
    lab.write(".ssh/config", &(lab.read(".ssh/config") + " IdentityFile ~/key\n"));
    expect(0, &mut lab.command("restore"));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn only_a_known_host_key_is_accepted_of_whichever_type() {
    let lab = Lab::new();
    let (known, right_key) = (lab.read("known_hosts"), lab.read("host_key.pub"));
    for (known_hosts, status, message) in [
        (String::new(), 1, "say yes at a terminal"),
        (known.replace(&right_key, &lab.read("key.pub")), 1, "has changed"),
        (format!("10.201.1.2,10.201.2.2 {right_key}"), 0, "nothing to restore"),
        (format!("10.201.1.2,10.201.2.2 {}", lab.read("key.pub")), 1, "say yes at a terminal"),
        (format!("{known}@revoked * {right_key}"), 1, "@revoked"),
        (known.replace(&right_key, &lab.read("other_host_key.pub")), 0, "nothing to restore"),
    ] {
        lab.write("known_hosts", &known_hosts);
        expect(status, &mut lab.command("restore")).says(message);
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_unknown_host_key_is_shown_and_kept_only_after_a_yes() {
    let lab = Lab::new();
    let generator = lab.read("known_hosts").lines().nth(1).unwrap().to_owned();
    lab.write("known_hosts", &generator);
    lab.write(".ssh/config", "HashKnownHosts yes");
    let fingerprints =
        lab.sh("controller", "for key in *host_key.pub; do ssh-keygen -lf $key | cut -d' ' -f2; done");
    for (answer, status) in [("no", 1), ("yes", 0)] {
        assert_eq!(lab.read("known_hosts"), generator);
        let mut terminal = Terminal::start(&lab, "restore");
        terminal.answer("[yes/no]", answer);
        let screen = terminal.finish(status);
        assert!(fingerprints.lines().any(|fingerprint| screen.contains(fingerprint)), "{screen}");
    }
    assert!(lab.sh("controller", "ssh-keygen -F '[10.201.1.2]:2222' -f known_hosts").contains("\n|1|"));
    expect(0, &mut lab.command("restore"));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn jump_hosts_and_a_proxy_command_lead_to_a_host_that_is_out_of_direct_reach() {
    let lab = Lab::new();
    // Only from within the DUT does this address lead to it.
    let hidden = lab.read("testbed.toml").replace("10.201.1.2", "127.0.0.1");
    lab.write("testbed.toml", &hidden);
    lab.write(
        "known_hosts",
        &format!("{}[127.0.0.1]:2222 {}", lab.read("known_hosts"), lab.read("host_key.pub")),
    );
    expect(1, &mut lab.command("restore")).says("no answer from 127.0.0.1");

    let gateway = "Host gateway\n HostName 10.201.1.2\n Port 2222\n IdentityFile key\n UserKnownHostsFile known_hosts\nHost 127.0.0.1\n";
    for route in ["ProxyJump gateway", "ProxyCommand ssh -F .ssh/config -W %h:%p gateway"] {
        lab.write(".ssh/config", &format!("{gateway} {route}\n"));
        lab.run(0, "--fresh --set rate_gbps=0.1");
    }
    lab.write(".ssh/config", "");
    for (jump, status, words) in [
        ("root@10.201.1.2:2222,root@127.0.0.1:2222", 0, "nothing to restore"),
        ("root@10.201.1.2:2223", 1, "at the jump host 10.201.1.2"),
    ] {
        lab.write("testbed.toml", &hidden.replacen("nic =", &format!("jump = '{jump}'\nnic ="), 1));
        expect(status, &mut lab.command("restore")).says(words);
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn whatever_lets_ssh_in_lets_a_run_in() {
    let mut lab = Lab::new();
    let agent = lab.agent();
    lab.sh(
        "controller",
        "ssh-keygen -q -t ed25519 -N '' -f authority; ssh-keygen -q -t ed25519 -N '' -f certified
         ssh-keygen -q -s authority -I user -n root certified.pub; ssh-keygen -q -s authority -I host -h host_key.pub",
    );
    let [authority, certificate] =
        ["authority.pub", "host_key-cert.pub"].map(|name| lab.path(name).display().to_string());
    lab.serve(&format!("TrustedUserCAKeys {authority}\nHostCertificate {certificate}"), "", "");
    let (testbed, plain) = (lab.read("testbed.toml"), lab.read("known_hosts"));
    let own_key = "identity_file = 'key'";
    for (key, config, known_hosts) in [
        ("identity_file = 'certified'", String::new(), plain.clone()),
        ("", format!("IdentityAgent {}", agent.display()), plain.clone()),
        (own_key, String::new(), format!("[10.201.*.2]:2222 {}", lab.read("host_key.pub"))),
        (own_key, String::new(), format!("@cert-authority * {}", lab.read("authority.pub"))),
        // These would take the shell away, or fill its output, if they were obeyed.
        (
            own_key,
            "RemoteCommand true\nRequestTTY force\nLocalForward 1 localhost:1\nBindAddress 0.0.0.0".into(),
            plain.clone(),
        ),
    ] {
        lab.write("testbed.toml", &testbed.replace(own_key, key));
        lab.write(".ssh/config", &config);
        lab.write("known_hosts", &known_hosts);
        lab.run(0, "--fresh --set rate_gbps=0.1");
        assert_eq!(lab.processes("controller", "ssh"), [0; 0], "{key} {config}");
    }

    // ssh2 by itself would take the first line for trust.
    lab.write("testbed.toml", &testbed);
    lab.write(".ssh/config", "");
    lab.write(
        "known_hosts",
        &format!("[10.201.1.2]:2222,[10.201.2.2]:2222,![10.201.2.*]:2222 {}", lab.read("host_key.pub")),
    );
    expect(1, &mut lab.command("restore")).says("the host key of 10.201.2.2");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_jump_host_that_wants_a_password_is_refused_and_one_with_a_shared_connection_is_used() {
    let mut lab = Lab::new();
    lab.serve("Match Address 10.201.1.1\nPasswordAuthentication yes", "", "");
    let hidden = lab.read("testbed.toml").replace("10.201.1.2", "127.0.0.1");
    lab.write("testbed.toml", &hidden.replacen("nic =", "jump = 'gateway'\nnic =", 1));
    lab.write(
        "known_hosts",
        &format!("{}[127.0.0.1]:2222 {}", lab.read("known_hosts"), lab.read("host_key.pub")),
    );
    let shared = lab.path("shared").display().to_string();
    let gateway = format!(
        "Host gateway\n HostName 10.201.1.2\n Port 2222\n UserKnownHostsFile known_hosts\n ControlPath {shared}\n"
    );
    lab.write(".ssh/config", &format!("{gateway} PubkeyAuthentication no\n"));
    expect(1, &mut lab.command("restore")).says("nobody would be there to answer").says("ControlPersist");

    lab.sh(
        "controller",
        "ssh -F .ssh/config -o PubkeyAuthentication=yes -i key -MNf gateway </dev/null >/dev/null 2>&1",
    );
    expect(0, &mut lab.command("restore")).says("nothing to restore");
}

const PASSWORD: &str = "it's a $ecret; true";
const WRITE_SHADOW: &str =
    r#"echo "ada:$(perl -e 'print crypt(<>, q($6$salt$))' password):20000::::::" >shadow"#;

/// Both hosts are logged in to as ada, whose shell is tcsh and whose sudo wants `PASSWORD`.
fn lab_with_an_account() -> Lab {
    let mut lab = Lab::new();
    lab.write("password", PASSWORD);
    lab.write("sudoers", "Defaults !fqdn, !syslog, !lecture, timestamp_timeout=0\nada ALL=(ALL) ALL\n");
    lab.write(".tcshrc", "echo Hello; printf 'no line end'\n");
    lab.sh(
        "controller",
        r#"
        chmod 755 .; chmod 440 sudoers
        { grep -E '^(root|sshd):' /etc/passwd; echo "ada:x:64123:64123::$PWD:$(command -v tcsh)"; } >passwd"#,
    );
    lab.sh("controller", WRITE_SHADOW);
    // Both hosts count failures in one place, as hosts with a directory server do.
    let tally = format!("nodelay dir={}", lab.path("tally").display());
    lab.write("tally/ada", "");
    lab.write(
        "pam",
        &format!(
            "auth required pam_faillock.so preauth {tally}\nauth sufficient pam_unix.so nodelay\n\
             auth [default=die] pam_faillock.so authfail {tally}\n\
             account required pam_faillock.so {tally}\nsession required pam_permit.so\n"
        ),
    );
    let mounts = "for file in passwd shadow sudoers; do mount --bind $file /etc/$file; done";
    lab.serve("", "", &format!("{mounts}; mount --bind pam /etc/pam.d/sudo"));
    lab.write("testbed.toml", &lab.read("testbed.toml").replace("root@", "ada@"));
    lab
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_passphrase_and_a_sudo_password_are_asked_once_and_outlast_a_lost_connection() {
    let lab = lab_with_an_account();
    lab.sh("controller", "ssh-keygen -q -p -N 'open sesame' -f key");
    expect(1, &mut lab.command("restore")).says("type the passphrase at a terminal");

    let mut terminal = Terminal::start(&lab, "run test.toml --out out --set rate_gbps=0.1 --set runs=3");
    terminal.answer("Passphrase for", "open barley");
    terminal.answer("That was wrong. Passphrase", "open sesame");
    terminal.answer("sudo password for ada@", "guess");
    terminal.answer("That was wrong. sudo password", PASSWORD);
    wait_until(|| lab.finished_trials() > 0);
    lab.cut("dut");
    let screen = terminal.finish(0);
    assert!(
        screen.contains("reconnecting") && !screen.contains("sesame") && !screen.contains("ecret"),
        "{screen}"
    );
    assert_eq!(lab.cells("status"), ["ok"; 3]);
    lab.sh("controller", "! grep -r ecret out");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn without_a_terminal_the_sudo_password_comes_from_askpass_or_is_missed_by_name() {
    let lab = lab_with_an_account();
    expect(1, &mut lab.command("doctor")).says("error    sudo").says("SUDO_ASKPASS");
    lab.wrap("askpass", "cat password");
    expect(0, lab.command("doctor").env("SUDO_ASKPASS", lab.path("bin/askpass")))
        .says("gives ada a root shell");
    lab.write("sudoers", &(lab.read("sudoers") + "Defaults requiretty\n"));
    expect(1, &mut lab.command("doctor")).says("Defaults:ada !requiretty");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_sudo_that_loses_what_comes_with_the_password_still_gives_a_shell() {
    let lab = lab_with_an_account();
    // As sudo-rs 0.2.5 does, this reads a whole block and keeps only its first line.
    lab.wrap(
        "sudo",
        r#"case $* in '-S -k -p  env'*) { dd bs=8192 count=1 status=none | head -n 1; cat; } | /usr/bin/sudo "$@" ;; *) exec /usr/bin/sudo "$@" ;; esac"#,
    );
    lab.wrap("askpass", "cat password");
    expect(0, lab.command("restore").env("SUDO_ASKPASS", lab.path("bin/askpass"))).says("nothing to restore");
}

/// Puts a script in sudo's place that notes each password that it is sent.
fn note_passwords(lab: &Lab) {
    lab.sh("controller", "touch sent; chmod 666 sent");
    lab.wrap(
        "sudo",
        r#"case $* in -S*'iommu-lab: root') tee -a ~/sent | /usr/bin/sudo "$@" ;; *) exec /usr/bin/sudo "$@" ;; esac"#,
    );
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_outdated_sudo_password_is_sent_once_and_locks_no_account() {
    let lab = lab_with_an_account();
    note_passwords(&lab);
    let ask =
        |line: &str, status| expect(status, lab.command(line).env("SUDO_ASKPASS", lab.path("bin/askpass")));
    for line in ["doctor", "run test.toml"] {
        lab.write("sent", "");
        lab.wrap("askpass", "echo outdated");
        let refused = ask(line, 1);
        assert_eq!(lab.read("sent"), "outdated\n");
        refused.says("did not take ada's password");
        lab.wrap("askpass", "cat password");
        ask("restore", 0).says("nothing to restore");
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_wrong_sudo_password_is_one_failure_so_that_two_commands_lock_no_account() {
    let lab = lab_with_an_account();
    let restore =
        |status| expect(status, lab.command("restore").env("SUDO_ASKPASS", lab.path("bin/askpass")));
    lab.wrap("askpass", "echo outdated");
    for _ in 0..2 {
        restore(1).says("did not take ada's password");
    }
    lab.wrap("askpass", "cat password");
    restore(0).says("nothing to restore");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_sudo_password_that_is_changed_during_a_run_is_refused_once_and_locks_no_account() {
    let lab = lab_with_an_account();
    note_passwords(&lab);
    lab.wrap("askpass", "cat password");
    let mut run = lab.run_command("--set rate_gbps=0.1 --set duration=3s");
    run.env("SUDO_ASKPASS", lab.path("bin/askpass"));
    let run = std::thread::spawn(move || expect(1, &mut run));
    wait_until(|| lab.received().is_some());
    lab.write("password", "new");
    lab.write("sent", "");
    lab.sh("controller", WRITE_SHADOW);
    assert!(lab.cut("dut") && lab.cut("generator"));
    let refused = run.join().unwrap();
    assert_eq!(lab.read("sent"), format!("{PASSWORD}\n"));
    refused.says("did not take ada's password").says("iommu-lab restore");
    expect(0, lab.command("restore").env("SUDO_ASKPASS", lab.path("bin/askpass"))).says("are restored");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_host_key_that_is_accepted_and_never_kept_still_holds_for_the_next_login() {
    let lab = Lab::new();
    lab.write(".ssh/config", "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n");
    lab.write("testbed.toml", &lab.read("testbed.toml").replace("known_hosts = 'known_hosts'", ""));
    let mut run = lab.spawn("--set rate_gbps=0.1 --set runs=2");
    wait_until(|| lab.finished_trials() > 0);
    assert!(lab.cut("dut") && run.wait().unwrap().success());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn doctor_names_a_silent_host_within_30_s_and_still_examines_the_other() {
    let lab = Lab::new();
    // Its kernel still accepts the connection.
    lab.processes("dut", "sshd").into_iter().for_each(|pid| signal(pid, Signal::SIGSTOP));
    let began = Instant::now();
    let ran = expect(1, &mut lab.command("doctor"));
    assert!(began.elapsed() < Duration::from_secs(30));
    ran.says("cannot log in to the dut (root@10.201.1.2:2222)").says("ssh -v -p 2222").says("data is veth");
}
