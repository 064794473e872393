#!/usr/bin/env bash
# Judges one commit of a kernel for `git bisect run`. docs/nightly.md explains it.
set -uo pipefail

usage='usage: git bisect run bisect.sh GOOD_RUN EXPERIMENT BUILD [OPTION...]

GOOD_RUN is a run of the experiment on a good kernel. BUILD is a shell command that builds the checked-out
commit, installs it on the DUT, and prints its release as its last line. The options go to "iommu-lab run".
Each commit gets a run in GOOD_RUN.bisect.

  IOMMU_LAB       the program [iommu-lab]
  IOMMU_LAB_GATE  the options of "iommu-lab compare" [--fail-below 5%]
  IOMMU_LAB_WAIT  how long to wait for a testbed that is in use [2h]'

# These are the exit statuses that git takes for "skip this commit" and for "stop".
skip() { echo "skipped: $1" >&2 && exit 125; }
stop() { echo "stopped: $1" >&2 && exit 255; }

[ $# -ge 3 ] || stop "$usage"
good=${1%/} experiment=$2 build=$3
shift 3
iommu_lab=${IOMMU_LAB:-iommu-lab}
read -ra gate <<<"${IOMMU_LAB_GATE:---fail-below 5%}"
[ -f "$good/run.json" ] || stop "$good is no run"
commit=$(git rev-parse --short=12 HEAD) || stop "this is no git checkout"
run=$good.bisect/$commit

output=$(sh -c "$build") || skip "$commit does not build"
release=${output##*$'\n'}
[ -n "$release" ] || stop "the build printed no kernel release"

last_event=$("$iommu_lab" run "$experiment" --set "kernel=$release" --label "commit=$commit" --out "$run" --fresh \
    --wait "${IOMMU_LAB_WAIT:-2h}" --json "$@" | tail -n 1)
case $last_event in
*'"restored":false'*) stop "the hosts are not back; reset them if need be, and run 'iommu-lab restore'" ;;
*'"ok":true'*) ;;
*'"kind":"boot-failed"'*) skip "$commit does not boot" ;;
*'"kind":"trial-failed"'* | *'"kind":"unsupported"'*) skip "$commit cannot run the experiment" ;;
*) stop "the run failed for a cause that is not this commit's" ;;
esac

comparison=$("$iommu_lab" compare "$good" "$run" "${gate[@]}" --json)
case $comparison in
*'"name": "DUT: hostname"'* | *'"name": "Simulated machine: machine"'* | *'do not come from one machine'*)
    stop "$good is from another testbed; give the same --testbed"
    ;;
*'"lost_in_b": []'*) ;;
*'"lost_in_b"'*) skip "$commit lacks a result that the good kernel has" ;;
esac
case $comparison in
*'"verdict": "pass"'*) exit 0 ;;
*'"verdict": "regression"'*) exit 1 ;;
*'"verdict": "cannot-tell"'*) skip "the runs of $commit are too noisy or too few to tell" ;;
*) stop "the runs cannot be compared" ;;
esac
