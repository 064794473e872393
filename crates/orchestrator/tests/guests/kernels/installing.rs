//! An installed kernel boots by each loader, and never by itself.

use std::fs::{self, File};
use std::process::Command;

use super::with_bundled_kernels;
use crate::common::expect;
use crate::pair::{Guests, cells};

const FILES: &str = "ls -A /lib/modules /boot /efi 2>/dev/null; true";

#[track_caller]
fn assert_boots(guests: &Guests, kernel: &str, method: &str) {
    let before = guests.state();
    let trials = guests.trials(
        0,
        &format!("brief.toml --set kernel={kernel} --set iommu=strict --set rate_gbps=0.01 --fresh"),
    );
    assert_eq!(cells(&trials, &["kernel", "boot_method", "status"]), [format!("{kernel} {method} ok")]);
    assert_eq!(guests.state(), before);
}

/// Makes a package of each kind from the guests' real-time kernel, and takes that off the DUT. The script of each
/// would leave a file.
fn make_packages(guests: &Guests) -> String {
    let release = guests.sh("dut", "basename /lib/modules/*-rt-*").trim().to_owned();
    let pack = format!(
        "cd /; find boot/vmlinuz-{release} boot/config-{release} lib/modules/{release}/ -type f | \
         grep -E '^boot|/modules\\.|virtio|failover|_diag|e1000e|ext4|jbd2|mbcache|crc' | tar -cT -"
    );
    let archive = guests.command("vm ssh dut").arg(pack).output().unwrap();
    fs::write(guests.path("kernel.tar"), archive.stdout).unwrap();
    guests
        .sh("dut", &format!("mkdir /aside; mv /boot/*-{release} /lib/modules/{release} /aside; update-grub"));
    let script = r#"set -e; mkdir -p deb/DEBIAN rpm; tar xf kernel.tar -C deb; tar xf kernel.tar -C rpm
        printf 'Package: k\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: k\n' >deb/DEBIAN/control
        printf '#!/bin/sh\ntouch /script-ran\n' >deb/DEBIAN/postinst; chmod +x deb/DEBIAN/postinst; dpkg-deb -Zgzip -b deb k.deb
        mv rpm/boot/vmlinuz-$0 rpm/lib/modules/$0/vmlinuz; rm -r rpm/boot
        printf 'Name: k\nVersion: 1\nRelease: 1\nSummary: k\nLicense: GPL-2.0\nAutoReqProv: no\n%%description\n%%post\ntouch /script-ran\n%%files\n/lib\n' >k.spec
        rpmbuild -bb --quiet --buildroot "$PWD/rpm" -D "_topdir $PWD/top" k.spec; mv top/RPMS/*/*.rpm k.rpm
        rm -r deb/lib; mv deb/boot/vmlinuz-$0 deb/boot/vmlinuz-9.9; dpkg-deb -Zgzip -b deb renamed.deb
        echo text >deb/boot/vmlinuz-9.9; dpkg-deb -Zgzip -b deb text.deb"#;
    expect(0, Command::new("sh").args(["-c", script, &release]).current_dir(guests.path("")));
    release
}

#[test]
#[ignore = "needs QEMU guests and Debian's source of Linux, and takes long"]
fn slow_an_installed_kernel_never_becomes_the_default_and_leaves_nothing_when_removed() {
    let guests = Guests::up();
    guests.sh("dut", "sed -i 's/^GRUB_DEFAULT=.*/GRUB_DEFAULT=0/' /etc/default/grub; update-grub");
    let menu = || guests.sh("dut", "update-grub; cat /boot/grub/grub.cfg");
    let (files, menu_before) = (guests.sh("dut", FILES), menu());
    guests.expect(0, "kernel build hpa");

    let through_file = |status, line: &str| {
        expect(status, &mut guests.command(&format!("{line} --testbed guests/testbed.toml")))
    };
    through_file(2, "kernel install hpa").says("no kernel `hpa` is built for this testbed");
    guests.sh("dut", "fallocate -l $(($(df -B1 --output=avail / | tail -1) - 6000000)) /filler");
    guests.expect(1, "kernel install hpa").says("/boot has").says("MiB free");
    guests.sh("dut", "rm /filler");
    let variable = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
    guests.sh("dut", &format!("mount -t tmpfs none /sys/firmware; mkdir -p /sys/firmware/efi/efivars; printf '\\6\\0\\0\\0\\1' >{variable}"));
    guests.expect(1, "kernel install hpa").says("Secure Boot");
    guests.sh("dut", "umount /sys/firmware");
    assert_eq!(guests.sh("dut", FILES), files);

    guests.expect(0, "kernel install hpa");
    guests.expect(1, "kernel install control").says("already");
    assert_eq!(menu(), menu_before);
    guests
        .configure_dut("[kernels]", &format!("[kernels]\nfands = '{}'", guests.sh("dut", "uname -r").trim()));
    guests.expect(0, "kernel list").says("hidden");
    let trials = guests.trials(0, "brief.toml --set kernel=fands,hpa");
    assert_eq!(cells(&trials, &["kernel_implementation", "status"]), [" ok", "iommu-lab ok"]);
    assert!(trials[0]["kernel_release"].starts_with("6.1.") && trials[1]["kernel_release"].contains("-lab-"));

    guests.expect(2, "kernel remove stock").says("only its own");
    guests.expect(0, "kernel remove control");
    assert_eq!(guests.sh("dut", FILES), files);
}

#[test]
#[ignore = "needs QEMU guests and rpmbuild, and takes long"]
fn slow_a_package_is_unpacked_without_its_scripts_and_boots_by_grub_and_by_kexec() {
    let guests = Guests::up();
    let release = make_packages(&guests);
    guests.sh("dut", &format!("mkdir /lib/modules/{release}"));
    guests.expect(1, "kernel install k.deb").says(&format!("has a kernel {release} already"));
    guests.sh("dut", &format!("rmdir /lib/modules/{release}"));
    guests.expect(2, "kernel install text.deb").says("no Linux for x86").says("has no modules");
    guests.expect(2, "kernel install renamed.deb").says(&format!("says that it is {release}"));
    // Debian's and Ubuntu's servers make their initrds with this.
    let fetch = "mkdir tools; cd tools; apt-get download -qq initramfs-tools-core klibc-utils libklibc cpio logsave udev zstd; tar -cf ../tools.tar .";
    expect(0, Command::new("sh").args(["-ec", fetch]).current_dir(guests.path("")));
    let unpack = "mkdir /tmp/tools; cd /tmp/tools; tar -x; for deb in *; do dpkg-deb --fsys-tarfile $deb | tar -xC / --keep-directory-symlink; done";
    let tools = File::open(guests.path("tools.tar")).unwrap();
    assert!(guests.command("vm ssh dut").arg(unpack).stdin(tools).status().unwrap().success());
    // The guests name their NICs by the order in which their own start-up loads the drivers.
    guests.sh("dut", "cd /etc/initramfs-tools; echo MODULES=list >>initramfs.conf; printf '%s\\n' virtio_pci virtio_blk crc32c_generic ext4 >modules");
    guests.expect(0, "kernel install k.deb mine");
    guests.sh(
        "dut",
        "lsinitramfs /boot/iommu-lab/*/initrd | grep -q scripts/local && rm /usr/sbin/mkinitramfs",
    );
    assert_boots(&guests, "mine", "grub");
    guests.expect(0, "kernel remove mine");

    guests.configure_dut("nic =", "boot = 'kexec'\nnic =");
    guests.expect(0, "provision brief.toml --set iommu=strict");
    guests.expect(0, "kernel install k.rpm");
    assert_boots(&guests, &release, "kexec");
    guests.sh("dut", "test ! -e /script-ran");
}

#[test]
#[ignore = "needs QEMU guests and Debian's source of Linux, and takes long"]
fn slow_systemd_boot_boots_an_installed_kernel_once() {
    let guests = with_bundled_kernels(Guests::booted_by("systemd-boot"));
    assert!(!guests.sh("dut", "bootctl --no-pager list").contains("iommu-lab"));
    assert_boots(&guests, "fands", "systemd-boot");
}

/// Of the thousands of modules in Debian's configuration, the server's disk, NICs and firewall need these. mlx5 is
/// there so that its calls into the bundled code must link.
const NEEDED_MODULES: &str = "E1000E|MLX5_CORE|MLXFW|VIRTIO(_PCI.*|_BLK|_NET)?|(NET_)?FAILOVER|EXT4_FS|JBD2|FS_MBCACHE|\
    CRC16|(CRYPTO_|LIB)CRC32C|INET_(TCP_)?DIAG|NF_(TABLES|CONNTRACK|NAT|REJECT_.*|DEFRAG_.*)|NFT_(CT|FIB.*|REJECT.*|NAT)|\
    NETFILTER_NETLINK|AUTOFS_FS";
/// Large parts that are built in, and that the server does not use.
const UNUSED_PARTS: &str = "DRM|FB|USB_SUPPORT|WLAN|WIRELESS|XEN|VIRTUALIZATION|PINCTRL|GPIOLIB|I2C|SPI|REGULATOR|HWMON|\
    EDAC|MEDIA_.*|SECURITY_(SELINUX|TOMOYO|APPARMOR|IPE)|INTEGRITY|IO_URING|XFRM.*|MPTCP|HIBERNATION|IKHEADERS";

#[test]
#[ignore = "needs QEMU guests and Debian's source of Linux, and takes long"]
fn slow_a_server_boots_a_build_of_its_own_configuration_and_debians_package_through_dracut() {
    let guests = Guests::of_kind("vm:server");
    guests.sh(
        "dut",
        &format!(
            "sed -Ei '/^CONFIG_({NEEDED_MODULES})=/b; s/^(.*)=m$/# \\1 is not set/; \
            s/^(CONFIG_({UNUSED_PARTS}))=y$/# \\1 is not set/' /boot/config-$(uname -r)"
        ),
    );
    let fetch = "apt-get download -qq $(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }'); \
        mv ./*.deb debian.deb";
    expect(0, Command::new("sh").args(["-ec", fetch]).current_dir(guests.path("")));
    let menus = || {
        guests.sh(
            "dut",
            "kernel-install add-all; update-grub; cat /boot/grub/grub.cfg; ls /boot | grep -v iommu-lab",
        )
    };
    let before = menus();

    guests.expect(0, "kernel build fands");
    guests.expect(0, "kernel install fands");
    guests.expect(0, "kernel install debian.deb shipped");
    assert_eq!(menus(), before);
    let signer = guests.sh("dut", "modinfo -k $(basename /lib/modules/*-lab-*) -F signer e1000e mlx5_core");
    assert_eq!(signer.matches("autogenerated kernel key").count(), 2, "{signer}");

    let trials = guests.trials(0, "brief.toml --set kernel=fands,hpa,shipped --set iommu=strict");
    assert_eq!(
        cells(&trials, &["kernel", "kernel_implementation", "status"]),
        ["fands iommu-lab ok", "hpa iommu-lab ok", "shipped  ok"]
    );
}
