#!/bin/sh
# Compiles the kernel, and lays it out in `root` as a package would. Its release ends in SUFFIX.
suffix=$1 jobs=$2
set -eu
export KBUILD_BUILD_USER=iommu-lab KBUILD_BUILD_HOST=iommu-lab
build() { make --no-print-directory -C tree O=../objects LOCALVERSION="$suffix" -j "$jobs" "$@"; }
build all
release=$(cat objects/include/config/kernel.release)
rm -rf root
mkdir -p root/boot "root/lib/modules/$release"
cp "objects/$(build -s image_name)" "root/boot/vmlinuz-$release"
cp objects/.config "root/boot/config-$release"
if grep -q '^CONFIG_MODULES=y' objects/.config; then
    # The DUT runs depmod itself.
    build -s INSTALL_MOD_PATH="$PWD/root" INSTALL_MOD_STRIP=1 DEPMOD=true modules_install
fi
