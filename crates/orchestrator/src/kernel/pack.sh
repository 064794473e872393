#!/bin/sh
# Packs the one kernel under ROOT, which is laid out as a package's files are, into ARCHIVE. It prints the
# release, the bytes of the image and of the modules, and the release that an x86 image states. ROOT is used up.
root=$1 archive=$2
set -eu
cd "$root"
images=$(find . -type f \( -path './boot/vmlinuz-*' -o -path '*/lib/modules/*/vmlinuz' \))
case $(printf %s "$images" | grep -c .) in
0) echo 'no kernel image is in it; if that is in another package, name both' >&2 && exit 1 ;;
1) ;;
*) echo 'several kernel images are in it; install one at a time' >&2 && exit 1 ;;
esac
release=${images#./boot/vmlinuz-}
release=${release%/vmlinuz}
release=${release##*/}
packed=$(mktemp -d "$PWD/packed.XXXXXX")
mv "$images" "$packed/linux"
mkdir "$packed/modules"
for parent in lib/modules usr/lib/modules; do
    # Links would lead out of the folder, as `build` and `source` do.
    [ "$(realpath -qe "$parent/$release")" = "$(pwd -P)/$parent/$release" ] || continue
    find "$parent/$release" -type l -delete
    cp -rl "$parent/$release/." "$packed/modules"
done
for config in "boot/config-$release" "$packed/modules/config"; do
    if [ -f "$config" ] && [ ! -L "$config" ]; then mv "$config" "$packed/config"; fi
done
chmod -R u=rwX,go=rX "$packed"
# An x86 image has a mark, and points to its own release (Documentation/arch/x86/boot.rst in Linux).
bytes_at() { tail -c "+$(($1 + 1))" "$packed/linux" | head -c "$2" | tr '\0\n' '  '; }
x86_release=-
if [ "$(bytes_at 514 4)" = HdrS ]; then
    x86_release=$(bytes_at $(($(od -An -tu2 -j526 -N2 "$packed/linux") + 512)) 128 | cut -d' ' -f1)
fi
bsdtar -czf "$archive" --uid 0 --gid 0 --no-xattrs -C "$packed" .
printf '%s\n' "$release" "$(stat -c %s "$packed/linux")" "$(du -sB1 "$packed/modules" | cut -f1)" "$x86_release"
