"""The software device itself."""

from .harness import BUILD, SERIES, SOFT, run, on

PRELOAD = {"LD_PRELOAD": SOFT}


@on("soft", [PRELOAD])
@on("guest", [{}], when=SERIES == "4.1")
def test_verbs_behave_alike(env):
    assert "[  PASSED  ] 13" in run(BUILD / "behaviour", env=env)


@on(
    "soft",
    [
        ("ibv_rc_pingpong -c -e", "1000 iters in"),
        ("ibv_rc_pingpong -t", "Average receive completion clock cycles"),
        ("ibv_srq_pingpong -c", "1000 iters in"),
        ("ibv_ud_pingpong -c", "1000 iters in"),
        ("ibv_xsrq_pingpong", "success"),
        ("ib_send_lat -F -c XRC", "t_typical"),
    ],
)
def test_rdma_cores_own_programs_run(case):
    program, words = case
    script = (
        f"cd /dev/shm; {program} & until ss -ltn | grep -q :18515; do sleep 0.05; done; "
        f"SOFT_NODE=1 {program} 127.0.0.1 && wait $!"
    )
    assert (
        run("sh", "-c", script, env={**PRELOAD, "SOFT_CARDS": "cx3"}, seconds=60).count(words) == 2
    )
