"""The software device itself. It is the same under any Open MPI, so the chroots leave it out."""

import json
import tempfile

from .harness import BUILD, CHECKS, SERIES, SOFT, launcher, run, on

PRELOAD = {"LD_PRELOAD": SOFT}


@on("soft", [PRELOAD], when=SERIES == "4.1")
@on("guest", [{}], when=SERIES == "4.1")
def test_verbs_behave_alike(env):
    assert "[  PASSED  ] 13" in run(BUILD / "behaviour", env=env)


@on(
    "soft",
    [
        ("ib_send_lat -F -c SRD -x 0", "t_typical"),
        ("ib_send_bw -F -c SRD -x 0 -s 8192", "BW average"),
        ("ib_read_bw -F -c SRD -x 0", "BW average"),
        ("ibv_rc_pingpong -c -e", "1000 iters in"),
        ("ibv_rc_pingpong -t", "Average receive completion clock cycles"),
        ("ibv_srq_pingpong -c", "1000 iters in"),
        ("ibv_ud_pingpong -c", "1000 iters in"),
        ("ibv_xsrq_pingpong", "success"),
        ("ib_send_lat -F -c XRC", "t_typical"),
    ],
    when=SERIES == "4.1",
)
def test_rdma_cores_own_programs_run(case):
    program, words = case
    script = (
        f"cd /dev/shm; {program} & until ss -ltn | grep -q :18515; do sleep 0.05; done; "
        f"SOFT_NODE=1 {program} 127.0.0.1 && wait $!"
    )
    env = {**PRELOAD, "SOFT_CARDS": "efa" if "SRD" in program else "cx3"}
    assert run("sh", "-c", script, env=env, seconds=60).count(words) == 2


@on("soft", when=SERIES == "4.1")
def test_ucx_runs_an_mpi_job():
    words = [
        *launcher(None),
        *"--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any".split(),
    ]
    words += ["-x", "UCX_TLS=rc_v,ud_v,self", CHECKS, "all_reach_all", "one_exchange"]
    with tempfile.NamedTemporaryFile("r") as log:
        assert run(*words, env={"SOFT_CARDS": "cx3", "SOFT_LOG": log.name}).count("passed ") == 2
        assert [json.loads(line)["rc"] > 0 for line in log] == [True, True]
