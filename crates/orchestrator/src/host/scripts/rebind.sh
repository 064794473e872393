#!/bin/sh
# Detaches the NIC's driver and attaches it again. One script does both, so that a controller that
# dies in between cannot leave the NIC without a driver.
set -e
device=$(readlink -e "$1/class/net/$2/device")
driver=$(readlink -e "$device/driver")
echo "${device##*/}" >"$driver/unbind"
echo "${device##*/}" >"$driver/bind"
