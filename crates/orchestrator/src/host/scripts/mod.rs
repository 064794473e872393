//! Every script that this layer runs on a host. Each file's first lines say what it takes and prints.

/// Joins files of this folder into one script. The earlier ones define functions for the last.
macro_rules! script {
    ($($file:literal),+) => { concat!($(include_str!($file)),+) };
}

// These change nothing.
pub const SURVEY: &str = script!("../device/describe.sh", "survey.sh");
pub const SURVEY_DISK: &str =
    script!("../device/describe.sh", "../device/disks.sh", "../device/survey-disk.sh");
pub const LIST_DEVICES: &str = script!("../device/disks.sh", "../device/list-devices.sh");
pub const DESCRIBE_DEVICE: &str =
    script!("../device/describe.sh", "../device/disks.sh", "../device/describe-one.sh");
pub const SAMPLE_DISK: &str = script!("../device/sample-disk.sh");
pub const LIST_DISK_USERS: &str = concat!(script!("../device/disks.sh"), r#"disk_users "$1""#);
pub const LIST_GROUP: &str =
    script!("knob-kinds.sh", "../device/disks.sh", "../device/group.sh", "../device/list-group.sh");
pub const READ_BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";
pub const LIST_TASKS: &str = script!("tasks.sh");
pub const LIST_LOGINS: &str = script!("logins.sh");
pub const LIST_SOCKETS: &str = "exec ss -Htuan";
pub const LIST_REBOOT_BLOCKERS: &str = script!("reboot-blockers.sh");
pub const LIST_FIREWALLS: &str = script!("service-kinds.sh", "list-firewalls.sh");
pub const LIST_STARTUP_JOBS: &str = script!("startup-jobs.sh");
pub const TRY_TOOLS: &str = script!("try-tools.sh");
/// Prints those of the given modules that the kernel neither has nor can load.
pub const LIST_ABSENT_MODULES: &str = r#"for module; do [ -d "/sys/module/$module" ] || modprobe -qn -- "$module" 2>/dev/null || echo "$module"; done"#;
pub const READ_HOST_SNAPSHOT: &str = script!("knob-kinds.sh", "../snapshot/read-host.sh");
pub const READ_NIC_SNAPSHOT: &str = script!("knob-kinds.sh", "../snapshot/read-nic.sh");

// The lock.
pub const READ_LOCK: &str = script!("state-dir.sh", "read-lock.sh");
pub const TAKE_LOCK: &str = script!("state-dir.sh", "take-lock.sh");
pub const RELEASE_LOCK: &str = script!("state-dir.sh", "release-lock.sh");

// Jobs.
pub const START_JOBS: &str = script!("state-dir.sh", "start-jobs.sh");
pub const STOP_JOBS: &str = script!("state-dir.sh", "stop-jobs.sh");
pub const WATCH_CONNECTION: &str = script!("state-dir.sh", "watch.sh");

// The journal. Each takes its path first.
pub const JOURNAL_EXISTS: &str = r#"[ -e "$1" ]"#;
pub const READ_JOURNAL: &str = r#"[ ! -e "$1" ] || cat "$1""#;
pub const WRITE_JOURNAL: &str = script!("write-journal.sh");
pub const REMOVE_JOURNAL: &str = r#"rm -f "$1" && sync "${1%/*}""#;
pub const RENAME_JOURNAL: &str = r#"mv "$1" "$2""#;

// Knobs and kernel modules.
pub const KNOBS: &str =
    script!("knob-kinds.sh", "service-kinds.sh", "../device/disks.sh", "../device/group.sh", "knobs.sh");
pub const MODULE_IS_LOADED: &str = r#"[ -d "/sys/module/$1" ]"#;
/// Prints a module and its dependencies, as far as they are not loaded.
pub const LIST_MISSING_MODULES: &str = r#"modprobe --show-depends -- "$1" | sed -nE 's,^insmod .*/([^/.]*)\.ko.*,\1,p' | tr - _ |
            while read -r module; do [ -d "/sys/module/$module" ] || echo "$module"; done"#;
pub const LOAD_MODULE: &str = r#"modprobe -- "$@""#;
pub const UNLOAD_MODULE: &str = r#"modprobe -r "$1""#;

// The NIC.
pub const READ_NIC: &str = script!("read-nic.sh");
pub const CHANGE_NIC: &str = script!("change-nic.sh");
pub const RESIZE_RX_RING: &str = r#"ethtool -G "$1" rx "$2" >&2; ethtool -g "$1""#;
pub const REBIND_DRIVER: &str = script!("rebind.sh");
pub const CHECK_LINK: &str = script!("check-link.sh");
pub const FORGET_PATH_MTUS: &str = "ip -4 route flush cache";

// Boot loaders.
pub const SURVEY_BOOT: &str = script!("../boot/survey.sh");
pub const CHECKSUM_KERNEL: &str = script!("../boot/fingerprint.sh");
pub const REBOOT: &str = script!("../boot/reboot.sh");
pub const GRUB_READ_MENU: &str =
    r#"section menu; cat "$1/grub.cfg"; section entries; grep -sH '' /boot/loader/entries/*.conf; exit 0"#;
pub const GRUB_ARM: &str = script!("../boot/grub-arm.sh");
pub const GRUB_DISARM: &str = script!("../boot/grub-disarm.sh");
pub const SYSTEMD_BOOT_READ_ENTRY: &str = r#"grep -H '' "$1""#;
pub const SYSTEMD_BOOT_ARM: &str = script!("../boot/systemd-boot-arm.sh");
pub const SYSTEMD_BOOT_DISARM: &str = script!("../boot/systemd-boot-disarm.sh");
pub const KEXEC_ARM: &str = script!("../boot/kexec-arm.sh");
pub const KEXEC_DISARM: &str = r#"[ "$(cat /sys/kernel/kexec_loaded)" != 1 ] || kexec -s -u || kexec -u"#;
