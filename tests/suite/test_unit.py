"""The engine's unit tests, built with the address and undefined-behaviour sanitizers."""

import re

from .harness import BUILD, FULL, TOP, run, on

FABRIC_TESTS = [
    name
    for path in sorted((TOP / "tests/fabric").glob("*.c"))
    for name in re.findall(r"^TEST\((\w+)\)", path.read_text(), re.MULTILINE)
]


def passes(program, *words, **options):
    run("make", "-j2", "-C", BUILD / "objects", program)
    assert "[  PASSED  ]" in run(BUILD / "objects" / program, *words, **options)


@on("unit", sorted(path.stem for path in (TOP / "tests/unit").glob("*_test.c")))
def test_cmocka(program):
    passes(f"tests/unit/{program}")


@on("unit", FABRIC_TESTS)
def test_on_the_software_device(name):
    passes("tests/fabric/fabric_test", name, env={"FABRIC_RUNS": 1000 if FULL else 50}, seconds=900)
