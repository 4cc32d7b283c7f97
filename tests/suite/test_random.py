"""The seeded random program of tests/mpi/random.c. CHECKS_SECONDS makes each run that long."""

import os

from .harness import COMPONENTS, FULL, checks, last_output, on

RANDOM = "a_random_program_gets_every_byte_in_order"
FAULTS = {
    "ud": "drop=2,twice=5,reorder=5",
    "srq": "sever=0.3",
    "rc": "sever=0.3",
    "xrc": "sever=0.3",
    "srd": "sever=0.3",
}
SEEDS = range(4 if FULL else 1)


def play(component, seed, env=None, **parameters):
    """Even seeds have threads."""
    env = {"CHECKS_SEED": seed, **(env or {}), **({} if seed % 2 else {"CHECKS_THREADS": 1})}
    reports = checks(component, RANDOM, 4, env=env, **parameters)
    if "CHECKS_SECONDS" in os.environ:
        print(last_output())
    return reports


@on("host", COMPONENTS, SEEDS)
def test_a_random_program_is_right(component, seed):
    play(component, seed)


@on("soft", COMPONENTS, FAULTS, SEEDS)
def test_a_random_program_is_right_despite_faults(component, transport, seed):
    env = {"SOFT_FAULTS": f"seed={seed},{FAULTS[transport]}"}
    if transport == "srd":
        reports = play(component, seed, {**env, "SOFT_CARDS": "efa"})
    else:
        reports = play(component, seed, env, transports=f"shm,{transport}")
    assert sum(report["resent_packets"] for report in reports) > 0


@on("soft", COMPONENTS, SEEDS)
def test_a_random_program_is_right_on_an_efa_with_no_rdma(component, seed):
    play(component, seed, {"SOFT_CARDS": "efa:srd_reads=0:srd_writes=0"})
