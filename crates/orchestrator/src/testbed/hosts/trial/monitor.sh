#!/bin/sh
# Prints each change of the NIC's link and addresses, and a line for each change of the firewall.
# Asking for nftables would load its module, so that is watched only where it is there already.
has_nftables() {
    [ -d /sys/module/nf_tables ] || ! grep -qs '/nf_tables\.ko' "/lib/modules/$(uname -r)/modules.dep"
}
if command -v nft >/dev/null && has_nftables; then
    stdbuf -oL nft monitor 2>/dev/null | grep --line-buffered '^# new generation' &
fi
exec ip -o monitor link address dev "$1"
