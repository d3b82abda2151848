#!/bin/sh
# A checkpoint_command for programs that save their state on SIGUSR1, such as counter.sh.
# It runs as the job's user, with the job's TMPDIR. checkpoint_timeout bounds the wait.
dir=$3
if ! read -r pid < "$TMPDIR/checkpoint.pid"; then
    echo "the job has not written its pid to \$TMPDIR/checkpoint.pid"
    exit 1
fi
printf '%s\n' "$dir" > "$TMPDIR/checkpoint.dir"
kill -USR1 "$pid" || exit 1
while [ ! -e "$dir/state" ]; do sleep 0.1; done
