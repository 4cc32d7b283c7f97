"""xyz-info."""

import json
import re

from .harness import BUILD, SERIES, SOFT, TOP, checks, launcher, run, on
from .test_verbs import locked

INFO = BUILD / "prefix/bin/xyz-info"


def survey(*before, fails=False, **env):
    """Its ports, and its findings by name."""
    env = {key if key.isupper() else f"OMPI_MCA_{key}": value for key, value in env.items()}
    result = json.loads(run(*before, INFO, "--json", env=env, fails=fails))
    return result["ports"], {finding["name"]: finding for finding in result["findings"]}


@on("host")
def test_xyz_info_finds_all_well_on_a_node_with_no_device():
    ports, findings = survey(mtl="xyz")
    assert ports == [] and "no RDMA device" in findings["rdma"]["finding"]
    assert {"locked_memory", "cross_memory_attach", "kernel_module"} < set(findings)
    assert findings["default"]["finding"] == "plain mpirun uses mtl/xyz"
    text = run(INFO)
    assert "mpirun --mca btl xyz selects it" in text and "plain mpirun does not use xyz" in text


@on("host")
def test_xyz_info_explains_its_options_in_help_and_in_the_manual_page():
    options = set(re.findall(r"^  (--\S+)", run(INFO, "--help"), re.MULTILINE))
    page = (BUILD / "prefix/share/man/man1/xyz-info.1").read_text().replace("\\-", "-")
    assert options == set(re.findall(r"\.B (--\S+)\n", page)) and len(options) == 5
    assert "no option --jsno" in run(INFO, "--jsno", fails=True)


@on(
    "host",
    [
        ({"opal_mca_base_component_path": "SYSTEM_DEFAULT"}, "mtl", "env.sh"),
        ({"pml": "ob1"}, "mtl", "--mca pml cm"),
        ({"btl_xyz_max_rails": '5"'}, "parameters", "from 1 to 4"),
        ({"btl_xyz_transports": "xrc"}, "start", "auto"),
    ],
)
def test_xyz_info_gives_the_fix_for(case):
    env, name, fix = case
    finding = survey(fails=True, **env)[1][name]
    assert finding["status"] == "problem" and fix in finding["fix"]


@on("soft")
def test_xyz_info_says_why_each_gid_is_used_or_not():
    cards = "bnxt:width=1,e810,cx3:down=1,cx3"
    ports, _ = survey(LD_PRELOAD=SOFT, SOFT_CARDS=cards, btl_xyz_if_exclude="cx3_3")
    found = {(port["device"], port["gid_index"]): (port["use"], port["reason"]) for port in ports}
    assert found["e810_1", 5] == ("first", "the best there is")
    assert found["bnxt_0", 5] == ("also", "slower")
    assert found["e810_1", 1][1].startswith("link-local")
    assert found["cx3_2", 0] == ("no", "down, or without an address")
    assert found["cx3_3", 0] == ("no", "left out by if_include or if_exclude")


@on("guest", when=SERIES == "4.1")
def test_xyz_info_names_too_little_locked_memory():
    ports, findings = survey(*locked(65536, 65536), fails=True, PMIX_RANK=0)
    assert ports and "too little" in findings["locked_memory"]["finding"]
    assert "limits.conf" in findings["locked_memory"]["fix"]


def check_paths(ranks, nodes, fails=False, env=None):
    words = launcher(None, ranks, nodes, path_timeout=1 if fails else 30)
    output = run(*words, INFO, "--check", "--json", env=env, fails=fails)
    paths = json.loads(re.search(r'\{"xyz_info".*', output)[0])["paths"]
    return {(path["from"], path["to"]): path for path in paths}


@on("soft")
def test_xyz_info_checks_every_pair_of_nodes_and_names_each_failure():
    env = {
        "SOFT_CARDS": "bnxt",
        "SOFT_CARDS_1": "e810",
        "SOFT_CARDS_3": "bnxt:net=1",
        "SOFT_CARDS_4": "cx3",
    }
    paths = check_paths(10, 5, True, env)
    good = {pair: path["transport"] for pair, path in paths.items() if path["status"] == "ok"}
    assert len(paths) == 10
    assert good == {("soft0", "soft1"): "rc", ("soft0", "soft2"): "srq", ("soft1", "soft2"): "rc"}
    assert (
        paths["soft0", "soft1"]["latency_us"] > 0
        and "e810_0:1, GID 5" in paths["soft0", "soft1"]["there"]
    )
    assert paths["soft1", "soft3"]["failure"] == "no reply in 1 s"
    assert "no RDMA fabric" in paths["soft2", "soft4"]["failure"]


@on("two-guests")
def test_xyz_info_checks_two_nodes():
    path = check_paths(2, 2)["node0", "node1"]
    assert path["status"] == "ok" and "192.0.2.11" in path["there"]


@on("host")
def test_one_version_is_shown_everywhere():
    version = run(TOP / "config/version").strip()
    assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    assert run(INFO, "--version").startswith(f"xyz {version}, ")
    shown = re.findall(
        r"mca:(\w+):xyz:version:\"?component:([\d.]+)", run("ompi_info", "--parsable")
    )
    assert dict(shown) == dict.fromkeys(["btl", "coll", "mtl", "osc"], version)
    assert checks("btl", "one_exchange")[0]["version"] == version
    assert f"\n## {version}\n" in (TOP / "CHANGELOG.md").read_text()


@on("host")
def test_a_node_with_no_usable_port_fails_the_health_check():
    words = [INFO, "--require-port"]
    assert "its driver is loaded" in run(*words, fails=True)
    run(*words, env={"LD_PRELOAD": SOFT})
    assert "bring a port up" in run(
        *words, env={"LD_PRELOAD": SOFT, "SOFT_CARDS": "cx3:down=1"}, fails=True
    )
