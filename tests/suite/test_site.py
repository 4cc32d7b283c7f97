"""xyz as a site's default: nodes with no port, opting out, the modulefile, and upgrades."""

import re
import tempfile
from pathlib import Path

from .harness import BUILD, CHECKS, FULL, SERIES, TOP, launcher, reports_in, run, on, uses_tcp
from .harness import the_one_message
from .test_install import fresh_source, sourcing
from .test_network import STREAM
from .test_selection import with_file

MANUAL = (TOP / "docs/administration.md").read_text()
SITE_DEFAULT = re.search(r"```ini\n(.*?)```", MANUAL, re.DOTALL)[1]
SOME_PORTLESS = {"SOFT_CARDS_1": "all:down=1", "SOFT_CARDS_3": "all:down=1"}


def on_four_nodes(env, fails=False, component=None, **parameters):
    words = [*launcher(component, 8, 4, report="json", **parameters), CHECKS, "all_reach_all"]
    if component:
        return run(*words, env=env, fails=fails)
    return with_file(SITE_DEFAULT, *words, env=env, fails=fails)


@on("soft")
@uses_tcp
def test_nodes_with_no_port_are_left_to_tcp_with_one_warning():
    output = on_four_nodes(SOME_PORTLESS)
    assert "passed" in output
    assert re.search("4 of 8 ranks .* left to TCP.* soft1: no RDMA port", the_one_message(output))
    assert [report["srq_peers"] for report in reports_in(output)] == [2, 2, 0, 0] * 2


@on("soft")
@uses_tcp
def test_a_cluster_with_no_port_at_all_is_left_to_tcp_in_silence():
    output = on_four_nodes({"SOFT_CARDS": "all:down=1"})
    assert "passed" in output and "xyz: " not in output


@on("soft")
@uses_tcp
def test_a_site_may_stop_jobs_that_would_use_tcp():
    output = on_four_nodes(SOME_PORTLESS, True, fallback="stop")
    assert "fallback is stop" in the_one_message(output) and "passed" not in output
    output = on_four_nodes({"SOFT_CARDS_0": "cx3"}, True, fallback="stop")
    assert "no RDMA fabric or partition in common" in the_one_message(output)


@on("soft")
@uses_tcp
def test_the_mtl_says_at_start_up_what_to_use_instead():
    words = [*launcher("mtl", 8, 4), CHECKS]  # which sends nothing
    advice = re.search('"(--mca .*)"', the_one_message(run(*words, env=SOME_PORTLESS, fails=True)))
    words = [*launcher(None, 8, 4), *advice[1].split(), CHECKS, "all_reach_all"]
    assert "passed" in with_file("mtl = xyz\n", *words, env=SOME_PORTLESS)


@on("host")
def test_a_user_opts_out_of_the_sites_default_with_one_line():
    name, value = re.search(r"export (OMPI_MCA_\w+)=(\S+)", MANUAL).groups()
    words = [*launcher(None, report="json"), CHECKS, "one_exchange"]
    assert len(reports_in(with_file(SITE_DEFAULT, *words))) == 2
    assert with_file(SITE_DEFAULT, *words, env={name: value}) == "passed one_exchange\n"


@on("host")
def test_the_modulefile_selects_xyz_until_it_is_unloaded():
    script = """unset OMPI_MCA_opal_mca_base_component_path
        . /usr/share/modules/init/sh && module load "$0" && "$@" && module unload "$0" && "$@" """
    words = [*launcher(None, report="json"), CHECKS, "one_exchange"]
    output = run("sh", "-c", script, BUILD / "prefix/share/xyz/modulefile", *words)
    assert re.fullmatch(r'passed \w+\n({"xyz_report".*\n){2}passed \w+\n', output)


@on("install", when=FULL or SERIES == "5.0")
def test_a_running_job_outlives_the_installation_of_another_build():
    with fresh_source() as source, tempfile.TemporaryDirectory() as folder:
        install = f"scripts/install --prefix={folder} CFLAGS=-O0"
        run("sh", "-c", install + " --without-xyz-verbs", cwd=source)
        files = list(Path(folder, "lib").rglob("*.so"))
        before = [file.stat().st_ino for file in files]
        # The new build differs in its layout, so any mixing of the two would show.
        engine = source / "engine/core/engine.h"
        engine.write_text(engine.read_text().replace("xyz_engine {", "xyz_engine {char new[64];"))
        env = {"CHECKS_ACTION": f"env -i HOME=$HOME PATH=$PATH {install} >log 2>&1 || ! cat log"}
        program = [CHECKS, STREAM] if SERIES == "4.1" else [BUILD / "sessions"]
        words = [*sourcing(Path(folder)), *launcher("mtl", report="json"), *program]
        output = run(*words, env=env, cwd=source)
        assert "passed" in output and not any(
            map(before.__contains__, (f.stat().st_ino for f in files))
        )
        assert all("without rdma-core" in report["port"] for report in reports_in(output))
        output = run(*words, cwd=source)
        assert not any("without rdma-core" in report["port"] for report in reports_in(output))
