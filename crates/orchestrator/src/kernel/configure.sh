#!/bin/sh
# Brings `tree` up to date with `staged`, and configures the build in `objects` from `wanted.config`.
# KIND is `minimal` if that file lists all that is to be on, and `whole` if it is a host's configuration.
kind=$1
set -eu
# Only a file whose content has changed gets a new time, so make rebuilds no more than it must.
rsync -rlp --checksum --delete staged/ tree
rm -rf staged
mkdir -p objects
if [ "$kind" = minimal ]; then
    make -s -C tree O=../objects KCONFIG_ALLCONFIG="$PWD/wanted.config" allnoconfig
else
    cp wanted.config objects/.config
    # The distribution's keys are not at hand, and debugging information takes many gigabytes.
    tree/scripts/config --file objects/.config --set-str LOCALVERSION '' --disable LOCALVERSION_AUTO \
        --set-str SYSTEM_TRUSTED_KEYS '' --set-str SYSTEM_REVOCATION_KEYS '' --undefine MODULE_SIG_KEY --enable MODULE_SIG_ALL \
        --disable DEBUG_INFO_DWARF_TOOLCHAIN_DEFAULT --disable DEBUG_INFO_DWARF4 --disable DEBUG_INFO_DWARF5 \
        --enable DEBUG_INFO_NONE --disable DEBUG_INFO --disable MODULE_COMPRESS
    make -s -C tree O=../objects olddefconfig
fi
