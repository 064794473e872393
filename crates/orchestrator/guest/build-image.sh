#!/bin/sh
# Builds the guests' disk and boot loader into the current folder, which holds the rest of the recipe.
# Usage: build-image.sh MIRROR
set -eu

suite=bookworm
packages=busybox,ethtool,grub-pc-bin,grub2-common,iperf,iperf3,iproute2,iputils-ping,kmod
packages=$packages,mount,openssh-server,procps,sudo,tiny-initramfs
# The second kernel gives the `kernel` factor something to choose.
packages=$packages,linux-image-amd64,linux-image-rt-amd64
# For a DUT that boots with UEFI, systemd-boot and systemd.
packages=$packages,fdisk,mtools,systemd,systemd-boot
# Installing these would take minutes under software emulation.
packages=$packages,fio,linux-perf,nftables
# dpdk-dev would bring every DPDK driver, so only testpmd is taken from it. These are its libraries.
packages=$packages,libbsd0,libfdt1,libjansson4
for library in bitratestats23 bpf23 cmdline23 crypto-scheduler23 gro23 gso23 latencystats23 mempool-ring23 net-bnxt23 \
    net-bond23 net-dpaa23 net-e1000-23 net-i40e23 net-ice23 net-ixgbe23 net-mlx5-23 pdump23; do
    packages=$packages,librte-$library
done
# These go into the image's own apt repository, since the guests reach no other.
offered='iperf3 libiperf0 libsctp1 kexec-tools irqbalance libmemcached-tools memcached nginx redis-server sockperf wrk'

for key in client_key host_key; do
    ssh-keygen -q -t ed25519 -N '' -C iommu-lab-vm -f "$key"
done

for unused in sound drivers/gpu drivers/media drivers/infiniband drivers/net/wireless drivers/scsi \
    drivers/staging drivers/usb drivers/iio drivers/comedi; do
    echo "path-exclude=/lib/modules/*/kernel/$unused/*"
done >dpkg.cfg
printf 'path-exclude=/usr/share/%s/*\n' doc man locale >>dpkg.cfg

# shellcheck disable=SC2016 # mmdebstrap gives its hooks the image's root as $1.
mmdebstrap --variant=apt --architectures=amd64 --include="$packages" --dpkgopt=./dpkg.cfg \
    --customize-hook='rm -f "$1"/var/cache/apt/archives/*.deb' \
    --customize-hook="APT_CONFIG=\$MMDEBSTRAP_APT_CONFIG apt-get install -y --download-only --reinstall --no-install-recommends $offered" \
    --customize-hook='cd "$1/tmp" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download dpdk-dev' \
    --customize-hook='copy-in customize.sh systemd.sh boot.sh client_key.pub host_key /tmp' \
    --customize-hook='chroot "$1" sh /tmp/customize.sh' \
    --customize-hook='chroot "$1" sh /tmp/systemd.sh' \
    --customize-hook='download /tmp/efi.raw efi.raw' \
    --customize-hook='download /boot/grub/core.img grub.img' \
    --customize-hook='download /boot/releases releases' \
    "$suite" root.tar "deb $1 $suite main"

# Without root, fakeroot carries the files' owners from the archive to the disk.
as_root=fakeroot
[ "$(id -u)" != 0 ] || as_root='env'
"$as_root" sh -ec 'mkdir root; tar -xpf root.tar -C root --numeric-owner; mkfs.ext4 -q -d root disk.raw 3G'
rm -rf root root.tar
