"""Sums squares in a Parsl block, and prints the sum and the states that Parsl saw.

The argument names the provider: PBSProProvider or TorqueProvider.
"""

import json
import os
import shlex
import subprocess
import sys

import parsl
import parsl.providers
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SingleNodeLauncher


@parsl.python_app
def square(number):
    return number * number


@parsl.python_app
def total(inputs=()):
    import os

    return sum(inputs), os.environ["PBS_JOBID"]


def make_provider(**options):
    return getattr(parsl.providers, sys.argv[1])(
        queue="workq",
        account="physics",
        walltime="00:10:00",
        launcher=SingleNodeLauncher(),
        worker_init=f"export PATH={shlex.quote(os.path.dirname(sys.executable))}:$PATH",
        **options,
    )


def poll(provider, job):
    return provider.status([job])[0].state.name


def poll_short_job():
    """Polls a job that ends by itself, since a cancelled one is marked as over without a poll."""
    provider = make_provider(scheduler_options="#PBS -h")
    provider.script_dir = os.getcwd()
    job = provider.submit("true", tasks_per_node=1)
    held = poll(provider, job)
    subprocess.run(["qrls", job], check=True)
    subprocess.run(["qstat", "--wait", job], check=True, stdout=sys.stderr)
    return [held, poll(provider, job)]


if __name__ == "__main__":
    provider = make_provider()
    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, strategy_period=0.5)):
        answer, block = total(inputs=[square(n) for n in range(1, 101)]).result()
        states = [poll(provider, block)]
    print(json.dumps({
        "version": parsl.__version__,
        "sum": answer,
        "jobs": [block],
        "states": states + poll_short_job(),
    }))
