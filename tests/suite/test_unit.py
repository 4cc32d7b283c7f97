"""The engine's unit tests, built with the address and undefined-behaviour sanitizers."""

from .harness import BUILD, TOP, run, test


@test("unit", sorted(path.stem for path in (TOP / "tests/unit").glob("*_test.c")))
def cmocka(program):
    run("make", "-j2", "-C", BUILD / "objects", f"tests/unit/{program}")
    assert "[  PASSED  ]" in run(BUILD / "objects/tests/unit" / program)
