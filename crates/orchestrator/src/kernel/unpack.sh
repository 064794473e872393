#!/bin/sh
# Makes `pristine` in the current folder hold SOURCE, and prints a checksum of it. SOURCE itself is only read.
source=$1
set -eu
if [ -d "$source" ]; then
    # What an earlier build left in the user's tree is no source, and can be ten times its size.
    rsync -rlpt --delete --exclude=/.git --exclude='*.o' --exclude='*.ko' --exclude='*.a' --exclude='.*.cmd' \
        --exclude='/vmlinux*' --exclude='/.tmp_*' "$source/" pristine
    if [ -e pristine/.config ] || [ -d pristine/include/config ]; then make -s -C pristine mrproper >&2; fi
    cd pristine
    find . -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum
    exit
fi
checksum=$(sha256sum <"$source")
if [ "$(cat unpacked 2>/dev/null)" != "$checksum" ]; then
    rm -rf unpacked pristine
    mkdir pristine
    case $source in
    *.deb) bsdtar -xOf "$source" 'data.tar*' | bsdtar -xOf - './usr/src/linux-source-*.tar*' | bsdtar -xf - --no-same-owner -C pristine ;;
    *) bsdtar -xf "$source" --no-same-owner -C pristine ;;
    esac
    # An archive usually has one folder at its top.
    set -- pristine/*
    if [ $# = 1 ] && [ -d "$1" ]; then
        rm -rf top
        mv "$1" top
        rm -r pristine
        mv top pristine
    fi
    echo "$checksum" >unpacked
fi
echo "$checksum"
