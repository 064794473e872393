#!/bin/sh
# Writes one piece of the journal. The old journal stands until the last piece is on the disk.
journal=$1 piece=$2 is_first=$3 is_last=$4
set -e
[ "$is_first" = false ] || : >"$journal.part"
printf %s "$piece" >>"$journal.part"
[ "$is_last" = true ] || exit 0
sync "$journal.part"
mv "$journal.part" "$journal"
sync "${journal%/*}"
