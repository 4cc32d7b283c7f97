"""Which component runs, its parameters, and what it says when something is wrong."""

import os
import re
import tempfile
from pathlib import Path

from .harness import CHECKS, COMPONENTS, SERIES, TOP, checks, launcher, reports_in, run
from .harness import on, the_one_message

SITE_FILE = "/etc/openmpi/openmpi-mca-params.conf"
CHOICE = {"OMPI_MCA_pml_base_verbose": 10, "OMPI_MCA_btl_xyz_report": "json"}


def with_file(text, *words, **options):
    """Runs with that text as the user's parameter file."""
    with tempfile.TemporaryDirectory() as home:
        path = Path(home, "mca-params.conf")
        path.write_bytes(text.encode())
        env = {**options.pop("env", {}), "OMPI_MCA_mca_base_param_files": f"{path},{SITE_FILE}"}
        return run(*words, env=env, **options)


@on("host", [("btl", "ob1"), ("mtl", "cm"), (None, "ob1")], ["flag", "environment", "file"])
def test_xyz_runs_only_as_named(choice, way):
    component, pml = choice
    tail = [CHECKS, "one_exchange", "a_flushed_put_is_seen_by_whoever_is_told"]
    if way == "file":
        text = f"{component} = xyz\n" if component else "btl_xyz_eager_limit = 1k\n"
        output = with_file(text + "mtl_xyz_report = json\n", *launcher(None), *tail, env=CHOICE)
    elif way == "environment" and component:
        output = run(*launcher(None), *tail, env={**CHOICE, f"OMPI_MCA_{component}": "xyz"})
    else:
        output = run(*launcher(component), *tail, env=CHOICE)
    assert re.findall(r"component (\w+) selected", output) == [pml, pml]
    reports = reports_in(output)
    assert [report["component"] for report in reports] == [component] * (2 if component else 0)
    # One-sided went through xyz too: the puts are 1 MiB a rank, as is the exchange.
    assert not reports or sum(each["cma_bytes"] + each["shm_bytes"] for each in reports) > 3 << 20


@on("host")
def test_one_sided_works_when_cm_is_the_only_pml():
    checks("mtl", "windows", env={"OMPI_MCA_pml": "cm"})


@on("host")
def test_a_warning_comes_once_when_another_pml_wins():
    ucx = {"OMPI_MCA_pml": "^monitoring", "OMPI_MCA_pml_ucx_tls": "any", "UCX_TLS": "sm,self"}
    ucx.update(OMPI_MCA_pml_ucx_devices="any", OMPI_MCA_pml_ucx_priority=51)
    output = run(*launcher("btl", 3), CHECKS, "one_exchange", env=ucx)
    assert "--mca pml ob1" in the_one_message(output) and "passed" in output
    output = run(*launcher("mtl", 3), CHECKS, "one_exchange", env={"OMPI_MCA_pml": "ob1"})
    assert "--mca pml cm" in the_one_message(output) and "passed" in output


@on("host", COMPONENTS)
def test_the_manual_lists_the_parameters_that_ompi_info_does(component):
    output = run("ompi_info", "--param", component, "xyz", "--level", "9")
    shown = dict(
        re.findall(rf'parameter\s+"{component}_xyz_(\w+)"\s+\(current\s+value:\s+"(.*?)"', output)
    )
    manual = (TOP / "docs/parameters.md").read_text().partition("## Report")[0]
    listed = re.findall(r"^\| `(\w+)` \| `?(.*?)`? ?\|", manual, re.MULTILINE)
    assert len(shown) >= 7 and shown == dict(listed)


@on("host")
def test_the_manual_lists_every_key_of_the_report():
    manual = (TOP / "docs/parameters.md").read_text().partition("## Report")[2]
    assert all(f"`{key}`" in manual for key in checks("btl", "one_exchange")[0])


@on(
    "host",
    [
        ("btl", "transports", "shm,sqr", "list of shm, srq, rc, xrc, ud and srd"),
        ("mtl", "eager_limit", "12q", "from 256 to 64k"),
        ("btl", "if_include", "10.0.0.0/33", "subnets"),
        ("mtl", "report", "%s%n$(id)", "none, text or json"),
    ],
)
def test_a_bad_value_gets_one_message(case):
    component, name, value, allowed = case
    output = run(*launcher(component, 4, **{name: value}), CHECKS, fails=True)
    message = the_one_message(output)
    assert f'{component}_xyz_{name} cannot be "{value}"' in message and allowed in message


@on("host")
def test_a_parameter_file_may_be_untidy():
    text = 'btl = xyz\nbtl_xyz_transports = " SHM "\r\nmtl_xyz_report="Json"  \r\n'
    output = with_file(
        text + "btl_xyz_single_copy=Off\r\n", *launcher(None), CHECKS, "one_exchange"
    )
    assert [report["copy_bytes"] for report in reports_in(output)] == [1 << 20] * 2


@on(
    "host",
    [("transports", "srq"), ("rendezvous", "user")],
    when=not os.path.exists("/dev/infiniband"),
)
def test_naming_what_is_absent_is_an_error(setting):
    message = the_one_message(run(*launcher("btl", **dict([setting])), CHECKS, fails=True))
    assert all(words in message for words in (*setting, "no RDMA device"))


@on("host", COMPONENTS)
def test_a_job_with_no_rdma_device_prints_nothing(component):
    assert run(*launcher(component), CHECKS, "one_exchange") == "passed one_exchange\n"


@on("host", COMPONENTS)
def test_a_program_runs_without_mpirun(component):
    output = run(CHECKS, "a_rank_reaches_itself", env={f"OMPI_MCA_{component}": "xyz", **CHOICE})
    assert reports_in(output)[0]["self_bytes"] > 0


@on("host", when=SERIES == "4.1")
def test_open_mpis_monitoring_sees_every_message_of_the_mtl():
    env = {"OMPI_MCA_pml": "cm,monitoring", "OMPI_MCA_pml_monitoring_enable": 2}
    env.update(OMPI_MCA_pml_monitoring_enable_output=1)
    output = run(*launcher("mtl"), CHECKS, "two_thousand_round_trips", env=env)
    assert re.findall(r"^E\t.*\t(\d+) msgs sent", output, re.MULTILINE) == ["2000"] * 2
