"""The proof of a GPU, inside real containers. An engine here has no driver to pass on, so the images bring one."""

import pytest

from orchestrator.envs.container.docker import containers as docker_containers
from orchestrator.model.machine import Gpu
from tests.rigs import docker_images as images
from tests.rigs import gpus
from tests.rigs.matrices import by_cell, run_scripts

pytestmark = pytest.mark.rigs
UNAVAILABLE = "ERROR: This container was built for a later driver, and compatibility mode is UNAVAILABLE."
UNSUPPORTED = "ERROR: No supported GPU(s) detected to run this container"


def test_what_cuda_does_in_the_container_decides_and_not_the_banner(
    firstbad, containers, index, tmp_path, monkeypatch
):
    gpus.give(monkeypatch, tmp_path, 1)
    # As an engine does that drops the request without a word.
    monkeypatch.setattr(docker_containers, "gpu_access", lambda *_: {})

    def push(tag, *, banner="", error=0, driver=True, **build):
        files = {images.ENTRYPOINT: f"#!/bin/sh\necho '{banner}'\nexec \"$@\"\n"}
        if driver:
            library = gpus.compile_driver(tmp_path / tag / "libcuda.so.1", 1, error=error)
            files["/usr/local/cuda/compat/lib/libcuda.so.1"] = library.read_bytes(), 0
        image = images.ngc(tag, "2.2.0a0+81ea7a4", code=gpus.torch(**build))
        layers = (*image.layers, images.layer(files))
        containers.push(f"nvidia/pytorch:{tag}-py3", images.Image(layers, image.variables, image.entrypoint))

    push("24.01", banner=f"{UNAVAILABLE} {UNSUPPORTED}")
    push("24.02", banner=UNAVAILABLE, error=804)
    push("24.03", banner=UNSUPPORTED, architectures=["sm_90"])
    push("24.04", driver=False)
    spec = '[axes]\nimage = ["24.01", "24.02", "24.03", "24.04"]'
    done = run_scripts(firstbad, {"repro": ("gpus = 1", "import torch; torch.cuda.is_available()")}, spec)
    assert by_cell(done) == {"24.01": "pass", "24.02": "skip", "24.03": "skip", "24.04": "error"}
    reasons = by_cell(done, "reason")
    assert (
        "needs another NVIDIA driver" in reasons["24.02"]
        and "no code for the NVIDIA A100" in reasons["24.03"]
    )
    assert "not found in the probe's container" in reasons["24.04"]


def test_amds_gpus_are_asked_for_as_device_files(containers):
    asked = docker_containers.gpu_access(containers.engine.api, [Gpu("0", "", vendor="AMD")])
    assert [one["PathOnHost"] for one in asked["Devices"]] == ["/dev/kfd", "/dev/dri"]
    assert "DeviceRequests" not in asked
