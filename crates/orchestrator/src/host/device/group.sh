# shellcheck shell=sh
# Follows knob-kinds.sh and disks.sh. The knobs of a live switch: an IOMMU group's type, and a disk's queue.
# shellcheck disable=SC2086,SC2046 # Values are split into words on purpose.

# Prints the PCI functions in a device's IOMMU group. Bridges do no DMA of their own, and may keep their driver.
group_members() {
    for member in "$1"/iommu_group/devices/*; do
        read -r class <"$member/class" || continue
        case $class in 0x0604*) ;; *) readlink -f "$member" ;; esac
    done
}
nics_of() { for nic in "$1"/net/* "$1"/virtio*/net/*; do [ ! -e "$nic" ] || echo "${nic##*/}"; done; }

# Prints the interfaces in other network namespaces that stand on a NIC, as a container's macvlan does. sysfs does not
# show them. Each namespace is entered through one of its processes, or through the file that keeps it alive.
uppers_elsewhere() {
    read -r index <"/sys/class/net/$1/ifindex" || return
    # shellcheck disable=SC2012 # These names are the kernel's own.
    { ls -d /proc/[0-9]*/ns/net && awk '$3 == "nsfs" { print $2 }' /proc/mounts; } 2>/dev/null |
        xargs stat -L -c '%i %n' 2>/dev/null | awk -v own="$(stat -L -c %i /proc/self/ns/net)" '$1 != own && !seen[$1]++ { print $2 }' |
        while read -r namespace; do nsenter --net="$namespace" ip -d -o link show 2>/dev/null; done |
        grep -vE ' (veth|netkit) ' | sed -n "s/^[0-9]*: \([^:]*\)@if$index: .*/\1/p"
}
# Prints a line for each use of a NIC that would not outlast its driver.
nic_users() {
    nic=$1
    addresses=$(ip -o address show dev "$nic" | awk '{ sub("/.*", "", $4); print $4 }')
    set -- ${SSH_CONNECTION:-}
    if [ $# = 4 ] && { echo "$addresses" | grep -qxF "${3%%\%*}" || ip -o route get "${1%%\%*}" | grep -qF " dev $nic "; }; then
        echo "$nic carries the SSH connection"
    fi
    { ip -4 -o route show table all && ip -6 -o route show table all; } | grep '^default ' | grep -qF " dev $nic " &&
        echo "$nic has a default route"
    for address in $addresses; do
        case $address in *:*) address="[$address]" ;; esac
        # A DHCP client keeps a socket to its server, and makes a new one by itself.
        ss -Htun state established "src $address and not sport = :68 and not sport = :546" | head -n 1 |
            awk -v nic="$nic" '{ print nic " has a connection with " $NF }'
    done
    for upper in "/sys/class/net/$nic"/upper_*; do
        [ ! -e "$upper" ] || echo "$nic is below ${upper##*/upper_}"
    done
    uppers_elsewhere "$nic" | while read -r upper; do echo "$nic is below $upper of another network namespace"; done
    ! ip link show dev "$nic" | grep -q prog/xdp || echo "$nic runs an XDP program"
}
rdma_users() {
    for verbs in "$1"/infiniband_verbs/*; do
        [ ! -e "$verbs" ] || say_who_opened "/dev/infiniband/${verbs##*/}"
    done
    # Each port has queue pairs of its own for management.
    for port in "$1"/infiniband/*; do
        [ -e "$port" ] && rdma resource show qp 2>/dev/null | grep -F "link ${port##*/}/" |
            grep -qvE 'type (GSI|SMI)|\[ib_core\]|\[mlx5_ib\]' && echo "${port##*/} has RDMA connections"
    done
}
controller_users() {
    for disk in $(disks_of_controller "$1"); do
        disk_users "$disk"
        say_who_opened "/dev/ng${disk##*/nvme}"
        # udev assembles these as soon as the disk is back, and a RAID can then write to it.
        blkid -c /dev/null -s TYPE -o value "/dev/${disk##*/}" "/dev/${disk##*/}"p* 2>/dev/null |
            grep -m 1 -E 'LVM2_member|raid_member|bcache' | sed "s/.*/${disk##*/} has the signature &, which binding it again would activate/"
    done
    for controller in "$1"/nvme/nvme*; do say_who_opened "/dev/${controller##*/}"; done
}
# Prints a line for each reason why the drivers of a device's group must not be unbound.
group_users() {
    device=$(readlink -f "$1")
    for member in $(group_members "$1"); do
        driver=$(get_driver "$member")
        ! grep -qs '[1-9]' "$member/sriov_numvfs" || echo "${member##*/} has virtual functions"
        rdma_users "$member"
        set -- $(nics_of "$member")
        case $driver:$# in
        none:*) ;;
        nvme:*) controller_users "$member" ;;
        *:0) echo "${member##*/} has the driver $driver, and is neither an NVMe disk nor a NIC of this network namespace" ;;
        *:1)
            nic_users "$1"
            # Only the settings of the NIC under test are put back.
            [ "$member" = "$device" ] || ! ip -o address show dev "$1" scope global | grep -q . || echo "$1 has an address"
            ;;
        *) echo "${member##*/} has several interfaces: $*" ;;
        esac
    done
}

# The value is the group's type, and then ADDRESS/DRIVER/NIC for each function.
get_group() {
    read -r value <"$1/iommu_group/type" || return
    for member in $(group_members "$1"); do
        value="$value ${member##*/}/$(get_driver "$member")/$(nics_of "$member" | head -n 1)"
    done
    echo "$value"
}
has_disks() {
    for disk in $(disks_of_controller "$1"); do [ -b "/dev/${disk##*/}" ] && return; done
    return 1
}
has_interface() { [ -n "$(nics_of "$1")" ]; }
# The kernel changes a type only while no function of the group has a driver. This also finishes the work of an
# earlier call that was cut off.
put_group() {
    group=$(readlink -f "$1/iommu_group") tested=$1
    set -- $2
    wanted_type=$1
    shift
    # A lost connection must not leave the devices without their drivers.
    trap '' HUP PIPE
    if [ "$(cat "$group/type")" != "$wanted_type" ]; then
        ! group_users "$tested" | grep . >&2 || return
        for pci in $(group_members "$tested"); do
            [ ! -e "$pci/driver" ] || put_file "$pci/driver/unbind" "${pci##*/}"
        done
        put_file "$group/type" "$wanted_type"
    fi
    for binding; do
        pci=$group/devices/${binding%%/*} wanted_name=${binding##*/} wanted_driver=${binding#*/}
        wanted_driver=${wanted_driver%/*}
        [ "$wanted_driver" != none ] || continue
        [ -e "$pci/driver" ] || put_file "$pci/subsystem/drivers/$wanted_driver/bind" "${binding%%/*}"
        [ "$wanted_driver" != nvme ] || await has_disks "$pci"
        [ -z "$wanted_name" ] || await has_interface "$pci"
        # udev renames a new NIC, and opens a new disk for a moment.
        [ ! -S /run/udev/control ] || udevadm settle --timeout=20
        new_name=$(nics_of "$pci" | head -n 1)
        if [ -n "$wanted_name" ] && [ "$new_name" != "$wanted_name" ]; then
            ip link set dev "$new_name" down && ip link set dev "$new_name" name "$wanted_name"
        fi
    done
}

# The target reads `FILE,FILE NAMESPACE SERIAL`, and the value has FILE=TEXT for each of those files of the queue.
# `ro` stands for the disk's switch against writing, and `access` for the owner, group and mode of its device file.
find_queue() {
    files=$(echo "${1%% *}" | tr , ' ') identity=${1#* }
    wanted_namespace=${identity%% *}
    disk=$(disks_known_as "${identity#* }" "${wanted_namespace#none}" | head -n 1)
    [ -n "$disk" ] && queue=$(paths_of_disk "$disk" | head -n 1)/queue
}
get_queue() {
    find_queue "$1" || return
    value=
    for name in $files; do
        case $name in
        ro) read -r text <"$disk/ro" ;;
        access) text=$(stat -c %u:%g:%a "/dev/${disk##*/}") ;;
        *) [ -e "$queue/$name" ] && read -r text <"$queue/$name" ;;
        esac || continue
        # The scheduler in use is the one in brackets.
        text=${text#*\[}
        text=${text%%\]*}
        value="$value $name=${text%% *}"
    done
    echo "${value# }"
}
put_queue() {
    find_queue "$1" || return
    for pair in $2; do
        case " $(get_queue "$1") " in *" $pair "*) continue ;; esac
        case $pair in
        ro=0) blockdev --setrw "/dev/${disk##*/}" ;;
        access=*)
            access=${pair#*=}
            chown "${access%:*}" "/dev/${disk##*/}" && chmod "${access##*:}" "/dev/${disk##*/}"
            ;;
        ro=1) blockdev --setro "/dev/${disk##*/}" ;;
        *) put_file "$queue/${pair%%=*}" "${pair#*=}" ;;
        esac
    done
}
