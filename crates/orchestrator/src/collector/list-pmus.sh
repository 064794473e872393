#!/bin/sh
# Lists the PMUs that can count IOMMU events, with what each offers. Changes nothing.
command -v "$2" >/dev/null || exit 127
cd "$1/bus/event_source/devices" 2>/dev/null || exit 0
exec 2>/dev/null
for pmu in dmar* uncore_iio_[0-9]* amd_iommu* smmuv3_pmcg_*; do
    [ -d "$pmu" ] || continue
    names="$names $pmu"
    section "$pmu.offers" && ls "$pmu/events" "$pmu/format"
    section "$pmu.cpus" && cat "$pmu/cpumask"
    section "$pmu.dies" && grep -H . "$pmu"/die[0-9]*
done
section names && echo "$names"
