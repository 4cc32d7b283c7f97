"""Fuzzing, the thread sanitizer and arm64. FUZZ_RUNS multiplies the fuzzers' effort."""

import os
import re
import tempfile

from .harness import BUILD, FULL, TOP, run, on

RUNS = {"parameters": 40000, "messages": 1000, "rings": 1000, "packets": 150, "addresses": 150}


def built(target):
    run("make", "-j2", "-f", "tests/sanitized/Makefile", target, cwd=TOP)
    return TOP / target


@on("unit", RUNS)
def test_fuzzing_finds_no_fault_in(parser):
    runs = RUNS[parser] * int(os.getenv("FUZZ_RUNS", 10 if FULL else 1))
    with tempfile.TemporaryDirectory() as folder:
        env = {"FUZZ_TARGET": parser, "TMPDIR": folder, "ASAN_OPTIONS": "detect_leaks=0"}
        flags = f"-seed=1 -runs={runs} -len_control=0 -max_len=1200 -timeout=60".split()
        output = run(built("build/sanitized/parsers"), *flags, env=env, cwd=folder, seconds=3000)
    assert re.search(rf"#{runs}\sDONE", output)


@on("unit", ["shm", "srq", "rc", "xrc", "ud"])
def test_the_thread_sanitizer_finds_no_race_on(transport):
    with tempfile.TemporaryDirectory() as folder:
        words = [built("build/sanitized/threads"), f"transports {transport};wait sleep"]
        assert run("setarch", "-R", *words, env={"TMPDIR": folder}) == "passed\n"


@on("unit")
def test_everything_compiles_for_arm64():
    built("arm64")
    code = run(
        "aarch64-linux-gnu-objdump", "-d", BUILD / "sanitized/arm64/engine/transport/shm/send.o"
    )
    assert "stlr" in code  # a header is published with a release


@on(
    "unit",
    [path.stem for path in sorted(TOP.glob("tests/unit/*_test.c")) if path.stem != "distance_test"],
    when=FULL,
)
def test_on_an_emulated_arm64(name, tmp_path):
    """All but the one that needs hwloc. The emulator has no cross-memory attach."""
    words = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", built(f"build/sanitized/arm64/{name}")]
    assert "[  PASSED  ]" in run(*words, env={"TMPDIR": tmp_path, "TEST_WITHOUT_ATTACH": 1})
