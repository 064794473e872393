#!/bin/sh
# Builds the guests' disk and boot loader into the current folder, which holds the rest of the recipe.
# Usage: build-image.sh small|server|arm MIRROR
# shellcheck disable=SC2016 # mmdebstrap gives its hooks the image's root as $1.
set -eu
system=$1 mirror=$2

packages=ethtool,grub2-common,iperf,iproute2,iputils-ping,kmod,mount,openssh-server,procps,sudo
# These go into the image's own apt repository, since the guests reach no other.
offered='iperf3 libiperf0 libsctp1 kexec-tools'
case $system in
small)
    suite=bookworm
    packages=$packages,busybox,grub-pc-bin,iperf3,tiny-initramfs,xz-utils
    # The second kernel gives the `kernel` factor something to choose.
    packages=$packages,linux-image-amd64,linux-image-rt-amd64
    # For a DUT that boots with UEFI, systemd-boot and systemd.
    packages=$packages,fdisk,mtools,systemd,systemd-boot
    # Installing these would take minutes under software emulation.
    packages=$packages,fio,linux-perf,nftables
    # dpdk-dev would bring every DPDK driver, so only testpmd is taken from it. These are its libraries.
    packages=$packages,libbsd0,libfdt1,libjansson4
    for library in bitratestats23 bpf23 cmdline23 crypto-scheduler23 gro23 gso23 latencystats23 mempool-ring23 \
        net-bnxt23 net-bond23 net-dpaa23 net-e1000-23 net-i40e23 net-ice23 net-ixgbe23 net-mlx5-23 pdump23; do
        packages=$packages,librte-$library
    done
    offered="$offered irqbalance libmemcached-tools memcached nginx redis-server sockperf wrk"
    ;;
server)
    suite=trixie
    packages=$packages,dbus,dracut,firewalld,grub-pc-bin,libpam-systemd,network-manager,systemd-sysv,udev,zstd
    packages=$packages,fio,linux-image-amd64,linux-perf,nftables
    offered="$offered sudo-rs tuned"
    ;;
arm)
    suite=bookworm
    packages=$packages,busybox-static,grub-efi-arm64-bin,iperf3,linux-image-arm64,tiny-initramfs
    ;;
esac

for key in client_key host_key; do
    ssh-keygen -q -t ed25519 -N '' -C iommu-lab-vm -f "$key"
done

for unused in sound drivers/gpu drivers/media drivers/infiniband drivers/net/wireless drivers/scsi \
    drivers/staging drivers/usb drivers/iio drivers/comedi; do
    echo "path-exclude=*/lib/modules/*/kernel/$unused/*"
done >dpkg.cfg
printf 'path-exclude=/usr/share/%s/*\n' doc man locale >>dpkg.cfg

set -- --dpkgopt=./dpkg.cfg
inputs='customize.sh small.sh server.sh arm.sh systemd.sh boot.sh client_key.pub host_key'
if [ "$system" = arm ]; then
    # No Arm program runs on this machine, so the packages are only unpacked here.
    set -- "$@" --variant=extract --architectures=arm64 --include="$packages" --include='?essential' --include=mawk,passwd \
        --extract-hook="copy-in $inputs /tmp" --skip=cleanup/tmp
else
    set -- "$@" --variant=apt --architectures=amd64 --include="$packages" \
        --customize-hook='rm -f "$1"/var/cache/apt/archives/*.deb' \
        --customize-hook="APT_CONFIG=\$MMDEBSTRAP_APT_CONFIG apt-get install -y --download-only --reinstall --no-install-recommends $offered" \
        --customize-hook="copy-in $inputs /tmp"
    if [ "$system" = small ]; then
        # Debian 12's own mirror has no kernel 6.12, so that one is Debian 13's.
        set -- "$@" --customize-hook='cd "$1/tmp" && export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG && apt-get download dpdk-dev &&
            sed -i s/bookworm/trixie/ "$1/etc/apt/sources.list" && apt-get update &&
            apt-get download $(apt-cache depends linux-image-amd64/trixie | sed -n "s/^ *Depends: //p")'
    fi
    set -- "$@" --customize-hook="chroot \"\$1\" sh /tmp/customize.sh $system"
fi
mmdebstrap "$@" "$suite" root.tar "deb $mirror $suite main"

# Without root, fakeroot carries the files' owners from the archive to the disk.
as_root=fakeroot
[ "$(id -u)" != 0 ] || as_root='env'
"$as_root" sh -ec 'mkdir root; tar -xpf root.tar -C root --numeric-owner; mkfs.ext4 -q -d root disk.raw 3G'
[ "$system" != arm ] || sh first-boot.sh
rm -rf root root.tar

# The guests' disk holds what QEMU itself needs, too.
debugfs -R 'rdump /boot/for-qemu .' disk.raw 2>/dev/null
mv for-qemu/* .
rmdir for-qemu
