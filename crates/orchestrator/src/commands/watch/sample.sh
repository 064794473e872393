# shellcheck shell=sh
# Runs these command lines at once, and prints each one's output as a section. They keep nothing in a file, so each
# waits with its output until those after it have printed theirs. The first argument is no such line: a tool that is
# slow to start runs it at each sample, to read the devices' counts.
read -r stat <"/proc/$IOMMU_LAB_SHELL/stat" && section shell && echo "$stat"
export IOMMU_LAB_READ_COUNTS="$1"
shift
run_all() {
    [ $# -gt 0 ] || return 0
    line=$1
    shift
    run_all "$@" | {
        output=$(eval "$line" </dev/null)
        cat
        section "$#" && printf '%s\n' "$output"
    }
}
run_all "$@"
