#!/bin/sh
#PBS -N hello
#PBS -l select=1:ncpus=1,walltime=00:01:00
#PBS -j oe

cd "$PBS_O_WORKDIR" || exit
echo "Hello from job $PBS_JOBID, run as $USER on $(cat "$PBS_NODEFILE") with $NCPUS CPU."
