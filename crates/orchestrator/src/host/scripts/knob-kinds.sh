#!/bin/sh
# For each kind of knob, get_KIND TARGET prints its value or fails, and put_KIND TARGET VALUE sets it.
# shellcheck disable=SC2086,SC2046 # Values are split into words on purpose.
await() {
    tries=300
    until "$@" || [ $((tries -= 1)) -le 0 ]; do sleep 0.05; done
}

get_file() {
    text=$(cat "$1") || return
    set -f
    set -- $text
    printf '%s\n' "$*"
}
# The shell's own echo would hide the kernel's reason for a refusal.
put_file() { env printf '%s\n' "$2" >"$1"; }
get_lent() { get_file "$@"; }
put_lent() { put_file "$@"; }

# Bit 7 of perfctrlsts_0, at 0x180 of a Skylake-family root port, lets inbound writes allocate in the cache.
ddio_byte() { od -An -tu1 -j 384 -N 1 "$1" | grep '[0-9]'; }
get_ddio() {
    # The CPU's own ports are 8086:2030 to 2033. The chipset's have another register there.
    od -An -tx1 -N 4 "$1" | grep -q '86 80 3[0-3] 20' || return
    byte=$(ddio_byte "$1") || return
    if [ $((byte & 128)) = 0 ]; then echo false; else echo true; fi
}
put_ddio() {
    byte=$(($(ddio_byte "$1") & 127))
    [ "$2" = false ] || byte=$((byte | 128))
    printf '%b' "\\0$(printf %o "$byte")" | dd of="$1" bs=1 seek=384 conv=notrunc status=none
}

link_modes() { ethtool "$1" | sed -n "/^[[:space:]]*$2 link modes:/,/$2 pause/p" | grep -oE '[0-9]+base[^ ]+'; }
has_carrier() { ip -o link show dev "$1" 2>/dev/null | grep -q LOWER_UP; }
get_link() {
    state=$(ethtool "$1") || return
    case $state in
    *'Auto-negotiation: on'*) echo negotiate $(link_modes "$1" Advertised) ;;
    *'Speed: Unknown'*) echo force unknown ;;
    *) echo force $(echo "$state" | sed -nE 's/^[[:space:]]*(Speed|Duplex): (.*)/\L\2/p' | sed 's,mb/s,,') ;;
    esac
}
put_link() {
    nic=$1 wanted=$2
    set -- $wanted
    if [ "$1" = force ]; then
        ethtool -s "$nic" autoneg off speed "$2" duplex "$3"
    else
        ethtool -s "$nic" autoneg on advertise $(for mode in $(link_modes "$nic" Supported); do
            case "$wanted " in *" $mode "*) echo "$mode on" ;; *) echo "$mode off" ;; esac
        done)
    fi && await has_carrier "$nic"
}

get_drops() {
    rule=$(nft list table inet iommu_lab | grep -o 'mod 1000000 <= [0-9]*') || exec echo 0
    echo $((${rule##* } + 1))
}
# Pings are spared, since they check the link.
put_drops() {
    nft delete table inet iommu_lab 2>/dev/null
    [ "$2" = 0 ] || nft -f - <<END
table inet iommu_lab {
    chain drops {
        type filter hook prerouting priority -500;
        iifname "$1" meta l4proto { tcp, udp } counter numgen random mod 1000000 <= $(($2 - 1)) counter drop
    }
}
END
}

get_driver() {
    [ -d "$1" ] || return
    driver=$(readlink "$1/driver") || driver=none
    echo "${driver##*/}"
}
has_nic() { ls "$1"/net/* >/dev/null 2>&1; }
# The override keeps the driver from taking any other device, and is cleared at once.
put_driver() {
    [ ! -e "$1/driver" ] || put_file "$1/driver/unbind" "${1##*/}"
    put_file "$1/driver_override" "$2"
    put_file "$1/subsystem/drivers/$2/bind" "${1##*/}"
    echo >"$1/driver_override"
    case $2 in *vfio* | *uio*) ;; *) await has_nic "$1" ;; esac
}

# The target reads `NUMBER of NIC in boot ID`. Another boot, or another device, may have the same number.
get_irq() {
    set -- $1
    read -r boot </proc/sys/kernel/random/boot_id
    device=/sys/class/net/$3/device
    [ "$boot" = "$6" ] && { [ -e "$device/msi_irqs/$1" ] || [ -e "$device/../msi_irqs/$1" ]; } &&
        cat "/proc/irq/$1/smp_affinity_list"
}
put_irq() { put_file "/proc/irq/${1%% *}/smp_affinity_list" "$2"; }

get_neighbour() {
    entry=$(ip neighbour show $1 nud permanent) || return
    echo "$entry" | grep -oE '([0-9a-f]{2}:){5}[0-9a-f]{2}' || echo none
}
put_neighbour() {
    if [ "$2" = none ]; then ip neighbour del $1; else ip neighbour replace $1 lladdr "$2" nud permanent; fi
}

# A value is `none`, or the target's address and port, and for the initiator its number of queues.
nvme_controllers() { grep -lxF "$1" /sys/class/nvme/*/subsysnqn 2>/dev/null | sed 's,/subsysnqn$,,'; }
get_nvme_host() {
    set -- $(nvme_controllers "$1")
    [ $# -gt 0 ] || exec echo none
    echo "$(sed -E 's/traddr=([^,]*),trsvcid=([0-9]*).*/\1 \2/' "$1/address") $(($(cat "$1/queue_count") - 1))"
}
put_nvme_host() {
    for controller in $(nvme_controllers "$1"); do put_file "$controller/delete_controller" 1; done
    set -- "$1" $2
    # Newer kernels, such as 6.12, refuse a host's name unless it comes with an id that no other name has.
    [ "$2" = none ] || put_file /dev/nvme-fabrics \
        "nqn=$1,hostnqn=$1-host,hostid=696f6d6d-752d-4c61-8262-000000000001,transport=tcp,traddr=$2,trsvcid=$3,nr_io_queues=$4,ctrl_loss_tmo=0"
}

# Runs a script with configfs mounted for it alone. Other targets are unlikely to use this port's number.
in_configfs() {
    script=$1
    shift
    unshare -m sh -c "mount -t configfs none /sys/kernel/config 2>/dev/null; cd /sys/kernel/config || exit
        disk=nullb/iommu_lab subsystem=nvmet/subsystems/\$1 port=nvmet/ports/52001
        $script" nvme-target "$@"
}
# shellcheck disable=SC2016 # The inner shell expands these.
get_nvme_target() {
    in_configfs 'if [ -e "$port/subsystems/$1" ]; then echo $(cat $port/addr_traddr $port/addr_trsvcid)
        elif [ -d $disk ]; then echo unfinished; else echo none; fi' "$1"
}
# The disk keeps nothing, so that no storage is the limit and none is written to.
# shellcheck disable=SC2016
put_nvme_target() {
    in_configfs 'rm -f "$port/subsystems/$1" "$subsystem/allowed_hosts/$1-host"
        rmdir $port "$subsystem/namespaces/1" "$subsystem" "nvmet/hosts/$1-host" $disk 2>/dev/null
        [ "$2" != none ] || exit 0
        set -e
        put() { env printf %s "$2" >"$1"; }
        mkdir $disk "$subsystem" "$subsystem/namespaces/1" "nvmet/hosts/$1-host" $port
        put $disk/irqmode 0; put $disk/submit_queues "$(nproc)"; put $disk/power 1
        device=/dev/iommu_lab
        [ -b $device ] || device=/dev/nullb$(cat $disk/index)
        put "$subsystem/namespaces/1/device_path" "$device"; put "$subsystem/namespaces/1/enable" 1
        put $port/addr_trtype tcp; put $port/addr_adrfam ipv4; put $port/addr_traddr "$2"; put $port/addr_trsvcid "$3"
        ln -s "$PWD/nvmet/hosts/$1-host" "$subsystem/allowed_hosts/"
        ln -s "$PWD/$subsystem" $port/subsystems/' "$1" $2
}
