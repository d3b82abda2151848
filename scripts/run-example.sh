#!/bin/sh
# Runs docs/examples/hello.sh on a throw-away cluster and prints its output.
set -eu
bin=$(cd "$1" && pwd)
example=$(cd "$(dirname "$0")/../docs/examples" && pwd)/hello.sh
scratch=$(mktemp -d)

"$bin/pbsserver" local --dir "$scratch/cluster" >/dev/null &
cluster=$!
trap 'kill $cluster 2>/dev/null; wait; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
until [ -e "$scratch/cluster/env" ]; do
	kill -0 $cluster
	sleep 0.02
done
. "$scratch/cluster/env"
unset PBS_DEFAULT PBS_SERVER

cd "$scratch"
echo '$ qsub -W block=true hello.sh'
qsub -W block=true "$example"
echo '$ qstat -x'
qstat -x
echo '$ cat hello.o0'
cat hello.o0
