"""Sums squares on two dask workers, and prints the sum and who computed it."""

import json
import os

import dask_jobqueue
from distributed import Client


def square(number):
    return number * number, os.environ["PBS_JOBID"]


if __name__ == "__main__":
    cluster = dask_jobqueue.PBSCluster(
        cores=1,
        memory="1GB",
        queue="workq",
        account="physics",
        walltime="00:10:00",
        log_directory="logs",
        scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        workers = list(client.nthreads())
        squares = client.gather([client.submit(square, n, workers=workers[n % 2]) for n in range(1, 101)])
    print(json.dumps({
        "version": dask_jobqueue.__version__,
        "sum": sum(value for value, _ in squares),
        "jobs": sorted({job for _, job in squares}),
    }))
