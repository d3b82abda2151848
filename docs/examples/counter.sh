#!/bin/sh
#PBS -S /bin/sh
#PBS -c w
#PBS -j oe
# Counts until a file called "enough" appears. See checkpoint-by-signal.sh.
cd "$PBS_O_WORKDIR" || exit 1

count=0
if [ -n "$PBS_RESTART_DIR" ]; then
    read -r count < "$PBS_RESTART_DIR/state"
fi

save() {
    read -r dir < "$TMPDIR/checkpoint.dir"
    echo "saving $count"
    # The file gets its name only once it is complete.
    echo "$count" > "$dir/partial" && mv "$dir/partial" "$dir/state"
}
trap save USR1
echo $$ > "$TMPDIR/checkpoint.pid"

echo "counting from $count"
while [ ! -e enough ]; do
    count=$((count + 1))
    sleep 0.1
done
