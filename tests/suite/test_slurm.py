"""Jobs that srun starts, on two nodes of the software device; see tests/slurm."""

import json
import re

from .harness import CHECKS, COMPONENTS, FULL, SOFT, reports_in, run, on, the_one_message
from .test_info import INFO
from .test_mpi import groups
from .test_network import STREAM


def srun(component, *words, flags="--mpi=pmix -N 2 -n 4", fails=False, **env):
    """Names in lower case are xyz's parameters."""
    env = {key if key.isupper() else f"OMPI_MCA_btl_xyz_{key}": env[key] for key in env}
    env.update(
        {f"OMPI_MCA_{component}": "xyz"} if component else {}, OMPI_MCA_mpi_yield_when_idle=1
    )
    # Its own status may be that of a timeout.
    srun = ["sh", "-c", 'srun --quiet "$@" || exit 1', "-"]
    return run(*srun, *flags.split(), "env", f"LD_PRELOAD={SOFT}", *words, env=env, fails=fails)


@on("slurm", COMPONENTS)
def test_all_checks_pass_with_parameters_from_the_environment(component):
    output = srun(
        component,
        CHECKS,
        *groups(component).split(),
        report="json",
        transports="shm,rc",
        CHECKS_SCRATCH="/run",
    )
    assert max(map(len, output.splitlines())) < 960, "srun cuts lines of 1,024 bytes"
    reports = reports_in(output)
    assert [report["host"] for report in reports] == ["soft0", "soft0", "soft1", "soft1"]
    for report in reports:
        assert (report["component"], report["shm_peers"], report["rc_peers"]) == (component, 1, 2)


@on("slurm")
def test_xyz_info_checks_the_nodes_of_a_step():
    (path,) = json.loads(srun(None, INFO, "--check", "--json"))["paths"]
    assert (path["status"], path["from"], path["to"]) == ("ok", "soft0", "soft1")


@on("slurm", [["--check"], []])
def test_xyz_info_recognises_unrelated_singletons(options):
    output = srun(None, INFO, *options, flags="--mpi=none -N 2 -n 2", fails=True)
    assert output.count("2 ranks were started as unrelated singletons") == (1 if options else 2)
    assert "srun --mpi=pmix" in output


@on("slurm", COMPONENTS)
def test_a_bad_parameter_prints_once(component):
    flags = "--mpi=pmix -N 2 -n 8 --kill-on-bad-exit=0"
    output = srun(component, CHECKS, flags=flags, fails=True, eager_limit="12q")
    assert 'eager_limit cannot be "12q"' in the_one_message(output)


@on("slurm", COMPONENTS, [(1, "rank 1 on soft0 has died"), (2, "reach rank 1 on soft1")])
def test_a_killed_peer_ends_the_job_with_a_message(component, case):
    flags = f"--mpi=pmix -N {case[0]} -n 2 --kill-on-bad-exit=0"
    output = srun(
        component, CHECKS, "the_last_rank_is_killed", flags=flags, fails=True, path_timeout=2
    )
    if "xyz: " in output:
        assert case[1] in the_one_message(output)
    else:  # Slurm's PMIx plug-in sometimes notices first
        assert "task 1: Killed" in output and "CANCELLED" in output


@on("slurm", COMPONENTS if FULL else ["mtl"], ["auto", "shm,ud"] if FULL else ["shm,ud"])
def test_a_suspended_job_goes_on_when_it_is_resumed(component, transports):
    # Slurm stops this shell too, so the resuming is left to one that is not the job's child.
    pause = """scontrol suspend $SLURM_JOB_ID; sleep 8; ps -o stat= -C checks >/run/states
        scontrol resume $SLURM_JOB_ID"""
    action = f"setsid -f env -u LD_PRELOAD sh -c '{pause}'; sleep 1"
    output = srun(
        component, CHECKS, STREAM, path_timeout=2, transports=transports, CHECKS_ACTION=action
    )
    assert "passed" in output and "xyz: " not in output
    assert re.findall("^.", open("/run/states").read(), re.MULTILINE) == ["T"] * 4
