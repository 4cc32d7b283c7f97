"""A setting is obeyed, or answered with one message."""

import tempfile

from .harness import BUILD, CHECKS, COMPONENTS, SOFT, checks, launcher, reports_in, run, uses_tcp
from .harness import on, the_one_message
from .test_info import INFO, survey
from .test_selection import with_file
from .test_site import SITE_DEFAULT

SHARE = BUILD / "prefix/share/xyz"
SEARCH_PATH = "OMPI_MCA_opal_mca_base_component_path"


def on_two_nodes(component, selection="xyz", env=None, fails=False, **parameters):
    words = [*launcher(None, 4, report="json", **parameters), "--mca", component, selection]
    return run(*words, CHECKS, "all_reach_all", env=env, fails=fails)


@on(
    "soft",
    [
        ("btl", "xyz,self,tcp", "if_include", "all_9", '"all_9"'),
        ("btl", "xyz", "if_exclude", "all_9", '"all_9"'),
        ("mtl", "xyz", "if_exclude", "all_1,All_0:2", '"All_0:2"'),
        ("mtl", "xyz", "if_include", "all_0,192.0.2.0/24", '"192.0.2.0/24"'),
    ],
)
@uses_tcp
def test_an_entry_that_matches_no_port_gets_one_warning(case):
    component, selection, name, value, entry = case
    output = on_two_nodes(component, selection, {"SOFT_CARDS": "all,all"}, **{name: value})
    message = the_one_message(output)
    assert "passed" in output and f"{name}, no RDMA port of this job matches {entry}." in message
    assert "all_0:1" in message and "all_1:1" in message


@on("soft", COMPONENTS)
def test_a_list_that_leaves_no_port_is_named_in_the_one_fatal_message(component):
    message = the_one_message(on_two_nodes(component, fails=True, if_include="all_9"))
    assert '"all_9" matches none of all_0:1' in message


@on("soft")
def test_one_list_may_serve_nodes_with_different_cards():
    cards = {"SOFT_CARDS_0": "e810", "SOFT_CARDS_1": "bnxt"}
    assert checks("mtl", "all_reach_all", env=cards, if_include="e810_0,bnxt_0")[0]["rc_peers"] == 1


@on(
    "host",
    COMPONENTS,
    [
        ("flag", "btl_xyz_if_exlude", "btl_xyz_if_exclude"),
        ("environment", "OMPI_MCA_mtl_xyz_eagerlimit", "mtl_xyz_eager_limit"),
        ("environment", "ompi_mca_btl_xyz_wait", "OMPI_MCA_btl_xyz_wait"),
        ("file", "BTL_XYZ_IF_EXCLUDE", "btl_xyz_if_exclude"),
        ("file", "pml_xyz_report", "btl_xyz_report"),
    ],
)
def test_an_unknown_name_gets_one_warning_with_the_nearest(component, case):
    way, name, nearest = case
    words = [*launcher(component, 3), *(["--mca", name, "x"] if way == "flag" else [])]
    words += ["-x", name] if way == "environment" else []
    text = f"{name} = x\r\n" if way == "file" else ""
    env = {name: "x"} if way == "environment" else {}
    output = with_file(text, *words, CHECKS, "one_exchange", env=env)
    assert the_one_message(output).count(f"(did you mean {nearest}?)") == 1 and "passed" in output


@on("host")
def test_every_spelling_that_open_mpi_takes_is_known_and_a_job_without_xyz_is_silent():
    names = ["common_xyz_wait", "opal_btl_xyz_wait", "ompi_mtl_xyz_wait", "opal_common_xyz_wait"]
    checks("btl", "one_exchange", env={f"OMPI_MCA_{name}": "spin" for name in names})
    output = run(*launcher(None, if_exlude="x"), CHECKS, "one_exchange")
    assert output == "passed one_exchange\n"


@on("host")
def test_xyz_info_names_an_unknown_parameter_and_the_nearest():
    finding = survey(fails=True, btl_xyz_if_exlude="all_0")[1]["names"]
    assert finding["status"] == "problem" and "btl_xyz_if_exclude?" in finding["finding"]
    assert "btl_xyz_wait?" in with_file("BTL_XYZ_WAIT = sleep\n", INFO, fails=True)


@on("soft")
def test_xyz_info_names_an_entry_that_matches_nothing():
    findings = survey(LD_PRELOAD=SOFT, btl_xyz_if_exclude="all_9")[1]
    assert '"all_9"' in findings["if_exclude"]["finding"]


@on("host")
def test_xyz_info_passes_under_the_manuals_site_setting():
    output = with_file(SITE_DEFAULT, INFO)
    assert "mpirun --mca pml cm --mca mtl xyz selects it" in output
    assert "plain mpirun uses btl/xyz" in output


def advice_for_the_mtl(site, *more):
    """The output of a job that takes the one warning's advice, which must leave nothing to say."""
    words = [*launcher("mtl", 3, report="json"), *more]
    program = [CHECKS, "one_exchange"]
    advice = the_one_message(with_file(site, *words, *program)).rpartition("Add ")[2].split('"')[1]
    output = with_file(site, *words, *advice.split(), *program)
    assert "xyz: " not in output and {each["component"] for each in reports_in(output)} == {"mtl"}
    return advice


@on("host")
def test_the_mtl_says_what_to_add_to_a_sites_setting():
    assert advice_for_the_mtl(SITE_DEFAULT) == "--mca pml cm"


@on("host")
def test_the_mtl_carries_one_sided_whatever_the_btls():
    reports = checks("mtl", "puts_and_gets_of_all_sizes_land", env={"OMPI_MCA_btl": "self,vader"})
    assert all(report["cma_bytes"] > 1 << 19 for report in reports)


@on("host", [("btl", "ob1"), ("mtl", "cm")])
def test_a_component_that_a_named_pml_shuts_out_gets_one_warning(case):
    component, pml = case
    ucx = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_pml_ucx_tls": "any", "UCX_TLS": "sm,self"}
    ucx.update(OMPI_MCA_pml_ucx_devices="any")
    output = run(*launcher(component, 3), CHECKS, "one_exchange", env=ucx)
    assert f"--mca pml {pml}" in the_one_message(output) and "passed" in output


@on("host", COMPONENTS)
def test_a_rank_that_is_told_not_to_yield_does_not(component):
    """It would yield to its own helper thread while that has the lock, so there is none."""
    env = {"OMPI_MCA_mpi_yield_when_idle": 0}
    checks(component, "waiting_ranks_keep_their_cpu", env=env, progress="off")


@on(
    "host",
    [f". {SHARE}/env.sh", f". /usr/share/modules/init/sh && module load {SHARE}/modulefile"],
    ["OMPI_MCA_mca_base_component_path", SEARCH_PATH],
)
def test_an_earlier_search_path_is_added_to(command, variable):
    with tempfile.TemporaryDirectory(suffix=" $x") as folder:
        script = f'unset {SEARCH_PATH}; export {variable}="$0:SYSTEM_DEFAULT"; {command} && "$@"'
        words = ["ompi_info", "--parsable", "--all"]
        output = run("sh", "-c", script, folder, *words)
    assert f"{BUILD}/prefix/lib/openmpi:{folder}:SYSTEM_DEFAULT" in output
    assert "mca:btl:xyz:version" in output
