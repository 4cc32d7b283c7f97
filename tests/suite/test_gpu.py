"""GPU buffers, with no GPU."""

from . import harness
from .harness import BUILD, CHECKS, COMPONENTS, SERIES, checks, environment, launcher, run, on
from .harness import the_one_message

PATH = "OMPI_MCA_opal_mca_base_component_path"


@on("host guest", COMPONENTS, when=SERIES != "4.1")
def test_gpu_buffers_are_staged(component):
    env = {PATH: f"{BUILD}/accelerator:{environment()[PATH]}", "OMPI_MCA_accelerator": "pretended"}
    for report in checks(component, "gpu", env=env):
        assert report["shm_peers" if harness.BED == "host" else "srq_peers"] == 1


@on("host", when=SERIES == "4.1")
def test_the_mtl_declines_where_open_mpi_would_hide_gpu_buffers():
    output = run(*launcher("mtl"), CHECKS, env={"CHECKS_FAULT": "cuda"}, fails=True)
    assert "--mca btl xyz" in the_one_message(output)
    checks("mtl", "cuda_was_started", env={"CHECKS_FAULT": "cuda_with_no_driver"})
    checks("btl", "cuda_was_started windows", env={"CHECKS_FAULT": "cuda"})
