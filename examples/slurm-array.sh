#!/usr/bin/env bash
# Runs one experiment as a Slurm job array, with a shard for each testbed, and then merges the shards.
# docs/growing.md explains it. The script submits itself, once for the array and once for the merge.
set -euo pipefail

usage='usage: slurm-array.sh EXPERIMENT DIR TESTBED... [-- OPTION...]

Each TESTBED is a testbed file, or sim or sim:PRESET. The options go to "iommu-lab run".
The shards go to DIR/shards, their logs to DIR/logs, and the merged run to DIR/merged.
The same command resumes what is unfinished. It prints the ids of the array and of the merge.

  IOMMU_LAB       the program [iommu-lab]
  IOMMU_LAB_WAIT  how long a task waits for a testbed that is in use [12h]
  SBATCH_*        as for sbatch, such as SBATCH_PARTITION and SBATCH_TIMELIMIT'

iommu_lab=${IOMMU_LAB:-iommu-lab}
step=submit
case ${1:-} in
--task | --merge) step=${1#--} && shift ;;
--help | -h) echo "$usage" && exit ;;
esac
arguments=("$@")
experiment=${1:-} folder=${2:-}
testbeds=()
for argument in "${@:3}"; do
    [ "$argument" != -- ] || break
    testbeds+=("$argument")
done
count=${#testbeds[@]}
options=("${@:count+4}")
if [ "$count" = 0 ]; then
    echo "$usage" >&2
    exit 2
fi

# Sets `command` to what runs shard $1.
shard_command() {
    command=("$iommu_lab" run "$experiment" --shard "$1/$count" --testbed "${testbeds[$1 - 1]}"
        --out "$folder/shards/$1" --wait "${IOMMU_LAB_WAIT:-12h}" "${options[@]}")
}

case $step in
submit)
    # A mistake in a file shows now, and not after a night in the queue.
    for ((shard = 1; shard <= count; shard++)); do
        shard_command $shard
        "${command[@]}" --dry-run >/dev/null
    done
    mkdir -p "$folder/logs"
    submit=(sbatch --parsable --requeue --open-mode=append)
    array=$("${submit[@]}" --job-name=iommu-lab --array="1-$count" --output="$folder/logs/shard-%a.log" \
        "$0" --task "${arguments[@]}")
    # The merge also follows a task that failed, so that the other shards are not left lying.
    merge=$("${submit[@]}" --job-name=iommu-lab-merge --dependency="afterany:${array%%;*}" \
        --output="$folder/logs/merge.log" "$0" --merge "${arguments[@]}")
    echo "${array%%;*} ${merge%%;*}"
    ;;
task)
    # A task that Slurm starts again puts the hosts back if need be, and goes on from its first missing trial.
    shard_command "$SLURM_ARRAY_TASK_ID"
    exec "${command[@]}"
    ;;
merge)
    "$iommu_lab" merge "$folder/shards" --out "$folder/merged" --fresh
    if head -n 1 "$folder/merged/trials.csv" | grep -q 'run\.unfinished'; then
        echo "Some shards are unfinished; see $folder/logs, and submit the same command again." >&2
        exit 1
    fi
    ;;
esac
