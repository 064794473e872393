# shellcheck shell=sh
# Prints how many of COUNT pages, spread evenly over a disk of PAGES, hold only zeros. It only reads.
file=$1 pages=$2 count=$3
blank=0 index=0
while [ $((index += 1)) -le "$count" ]; do
    page=$((pages * index / (count + 1)))
    ! cmp -s -n 4096 -i "$((page * 4096)):0" "$file" /dev/zero || blank=$((blank + 1))
done
echo "$blank"
