"""What release 0.1.0 promised. The files in tests/released are for it, or came from it, and stay."""

import json
import re

from .harness import CHECKS, COMPONENTS, PREFIX, SOFT, TOP, launcher, on, reports_in, run
from .test_selection import SITE_FILE

RELEASED = TOP / "tests/released"
FLAGS = "with-ompi= with-ompi-source= without-xyz-verbs enable-werror".split()
IOCTLS = {"ATTACH": 0xC008B770, "OPEN": 0xC008B771, "CLOSE": 0xC008B772, "TRANSFER": 0xC008B773}


def stored(name):
    return json.loads((RELEASED / name).read_text())


def shape(value):
    """Each key, with the type of its value."""
    if isinstance(value, dict):
        return {(key, inner) for key in value for inner in shape(value[key])}
    if isinstance(value, list):
        return {inner for item in value for inner in shape(item)}
    return {isinstance(value, str)}


@on("soft", COMPONENTS)
def test_the_first_releases_parameter_file_gives_its_reports_and_traces(component, tmp_path):
    env = {"OMPI_MCA_mca_base_param_files": f"{RELEASED / 'parameters.conf'},{SITE_FILE}"}
    output = run(*launcher(component), CHECKS, "one_exchange", env=env, cwd=tmp_path)
    reports = reports_in(output)
    assert "xyz: " not in output and len(reports) == 2
    assert shape(stored("report.json")) <= shape(reports[0]) and reports[0]["xyz_report"] == 1
    trace = json.loads(next(tmp_path.glob("traces/xyz-*-0.json")).read_text())
    assert shape(stored("xyz-1-0.json")) <= shape(trace) and trace["metadata"]["xyz_trace"] == 1


@on("host")
def test_the_first_releases_job_script_runs():
    output = run(RELEASED / "job.sh", PREFIX, CHECKS, "one_exchange")
    components = re.findall(r'"component":"(\w+)"', output)
    assert components == ["mtl"] * 2 + ["btl"] * 4 and output.count('{"xyz_info":1,') == 2


@on("host")
def test_the_first_releases_traces_can_be_merged(tmp_path):
    run(PREFIX / "bin/xyz-merge-traces", RELEASED, "-o", tmp_path / "all.json")
    events = [event for rank in (0, 1) for event in stored(f"xyz-1-{rank}.json")["traceEvents"]]
    assert json.loads((tmp_path / "all.json").read_text())["traceEvents"] == events


@on("host", COMPONENTS)
def test_the_first_releases_variables_keep_their_names_and_classes(component):
    listed = run("ompi_info", "--parsable", "--param", component, "xyz", "--level", "9")
    shown = re.findall(rf"pvar:{component}_xyz_(\w+):class:(\w+)", listed)
    assert set(map(" ".join, shown)) >= set((RELEASED / "variables.txt").read_text().splitlines())


@on("host")
def test_the_first_releases_flags_keys_and_ioctls_stay(tmp_path):
    usage = run(TOP / "configure", "--help")
    assert [flag for flag in FLAGS if f"--{flag}" not in usage] == []
    info = json.loads(run(PREFIX / "bin/xyz-info", "--json", env={"LD_PRELOAD": SOFT}))
    assert shape(stored("info.json")) <= shape(info)
    claims = "".join(f'_Static_assert(XYZ_RV_{k} == {v}, "{k}");' for k, v in IOCTLS.items())
    source = tmp_path / "ioctls.c"
    source.write_text(
        f'#include "kernel/xyz_rv.h"\n_Static_assert(XYZ_RV_VERSION == 1, "");{claims}'
    )
    run("cc", "-fsyntax-only", f"-I{TOP}", source)
