"""Applications give stock Open MPI's results."""

import functools
import math
import sys
import tempfile
from pathlib import Path

from .harness import COMPONENTS, SERIES, TOP, launcher, reports_in, run, on

sys.path.append(str(TOP / "bench"))
from programs import PROGRAMS

TOLERANCE = 1e-7  # of a value: every digit that they print must agree


@functools.cache
def results(name, component):
    with tempfile.TemporaryDirectory() as folder:
        PROGRAMS[name].prepare(Path(folder))
        output = run(*launcher(component, report="json"), *PROGRAMS[name].command, cwd=folder)
        assert [report["shm_bytes"] > 0 for report in reports_in(output)] == [True] * 2 * bool(
            component
        )
        return PROGRAMS[name].read(Path(folder))[0]


@on("host", COMPONENTS)
def test_a_halo_exchange_gives_stock_open_mpis_result(component):
    assert results("halo32", component) == results("halo32", None) != {"changes": 0}


@on("host", ["lammps", "gromacs"], COMPONENTS, when=SERIES == "4.1")
def test_stock_open_mpis_results_come_from(name, component):
    stock, ours = results(name, None), results(name, component)
    assert len(stock) >= 6 and stock.keys() == ours.keys()
    assert all(math.isclose(ours[key], stock[key], rel_tol=TOLERANCE) for key in stock), (
        stock,
        ours,
    )
