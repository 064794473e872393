#!/bin/sh
# The guests' whole start-up: file systems, the two NICs, the NVMe disk, and a folder for sshd.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
mountpoint -q /proc || mount -t proc proc /proc
mountpoint -q /sys || mount -t sysfs sysfs /sys
mountpoint -q /dev || mount -t devtmpfs devtmpfs /dev
mkdir -p /dev/pts /dev/shm
mountpoint -q /dev/pts || mount -t devpts devpts /dev/pts
ln -sfn /proc/self/fd /dev/fd
mountpoint -q /run || mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /tmp
mount -o remount,rw /
mkdir /run/sshd
# A service that a package starts would pull in the whole usual start-up.
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
# QEMU translates code anew for each address that it is loaded at, which slows every command.
echo 0 >/proc/sys/kernel/randomize_va_space

# The order of loading makes eth0 the management NIC and eth1 the NIC under test.
modprobe virtio_net
modprobe e1000e
modprobe nvme
role=$(cat /sys/class/dmi/id/product_serial)
hostname "$role"
ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
case $role in
dut) ip address add 10.200.0.1/24 dev eth1 ;;
*) ip address add 10.200.0.2/24 dev eth1 ;;
esac
ip link set eth1 up
