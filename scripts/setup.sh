# shellcheck shell=bash
# Installs what the other scripts lack, and says what it installs. Sourced, from the project's root.

rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
export PATH="$PATH:/usr/sbin:/sbin"
[ ! -d "${CARGO_HOME:-$HOME/.cargo}/bin" ] || PATH="${CARGO_HOME:-$HOME/.cargo}/bin:$PATH"
# shellcheck disable=SC2034 # For the scripts that source this one.
target_dir=${CARGO_TARGET_DIR:-target}

build_packages=(ca-certificates curl gcc libc6-dev libssl-dev openssh-client pkg-config zlib1g-dev)
# shellcheck disable=SC2034 # For the scripts that source this one.
vm_packages=(debian-archive-keyring e2fsprogs fakeroot mmdebstrap qemu-system-x86 qemu-utils uidmap)

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

is_installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

install_packages() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu. Install your system's packages for: $*" >&2
        return
    fi
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    # The guests' image is built from the mirror in apt's lists, which a slim system lacks.
    if [ ${#missing[@]} -gt 0 ] || [ -z "$(apt-get indextargets)" ]; then
        as_root apt-get update -qq
    fi
    if [ ${#missing[@]} -gt 0 ]; then
        echo "Installing with apt: ${missing[*]}" >&2
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
    fi
}

# The tests start their own servers, so the services that these packages bring are stopped.
install_servers() {
    local package new=()
    for package; do
        is_installed "$package" || new+=("$package")
    done
    install_packages "$@"
    [ -d /run/systemd/system ] || return 0
    for package in "${new[@]}"; do
        as_root systemctl disable --now "$package" 2>/dev/null || true
    done
}

has_recent_rust() {
    local found
    found=$(rustc --version 2>/dev/null | cut -d' ' -f2) && [ -n "$found" ] &&
        printf '%s\n' "$rust_version" "$found" | sort -C -V
}

install_rust() {
    install_packages "${build_packages[@]}"
    has_recent_rust && return
    echo "Installing Rust $rust_version with rustup" >&2
    if ! command -v rustup >/dev/null; then
        curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path --default-toolchain none
        PATH="${CARGO_HOME:-$HOME/.cargo}/bin:$PATH"
    fi
    rustup toolchain install "$rust_version" --profile minimal --component clippy,rustfmt
    export RUSTUP_TOOLCHAIN=$rust_version
}
