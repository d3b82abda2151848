#!/bin/sh
# Installs the third-party programs that "make test-clients" runs: Snakemake from
# Debian, and the rest from conda-forge into the folder given, which takes 2 GB.
# What is installed already is left alone.
set -eu
cache=${1:?usage: install-clients.sh FOLDER}
packages='dask-jobqueue=0.9.0 parsl=2026.4.20 r-batchtools=0.9.18 r-jsonlite'

fail() {
	echo "install-clients.sh: $*" >&2
	exit 1
}

# The tests use --cluster, which Snakemake 8 dropped, so another one on PATH will not do.
if [ ! -x /usr/bin/snakemake ]; then
	command -v apt-get >/dev/null || fail "/usr/bin/snakemake is missing: install your system's package of Snakemake 7"
	[ "$(id -u)" = 0 ] || fail "/usr/bin/snakemake is missing: run 'apt-get install snakemake' as root"
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends snakemake
fi
version=$(/usr/bin/snakemake --version)
[ "${version%%.*}" = 7 ] || fail "/usr/bin/snakemake is version $version, but the tests need Snakemake 7, as in Debian 12"

# The list is written last, so an interrupted installation is made again.
installed=$cache/conda/peerbatch-packages
if [ "$(cat "$installed" 2>/dev/null)" != "$packages" ]; then
	command -v micromamba >/dev/null || fail "micromamba is missing: put it on PATH, to install $packages from conda-forge"
	echo "Installing $packages into $cache"
	# shellcheck disable=SC2086 # one argument for each package
	micromamba create --yes --quiet --root-prefix "$cache/mamba" --prefix "$cache/conda" \
		--override-channels --channel conda-forge $packages
	echo "$packages" >"$installed"
fi
