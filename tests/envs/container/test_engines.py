"""How an engine is named and chosen, and the parts of each that need no container."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.envs.container.docker import containers
from orchestrator.envs.container.scripts.start import library_path
from orchestrator.model.errors import BadInput
from orchestrator.model.machine import Gpu
from orchestrator.spec.values import image_value
from orchestrator.system.engine import error_in
from tests.rigs.matrices import run_scripts

IN_NGC = '[axes]\nimage = ["24.01"]'


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("app.sif", "/project/app.sif"),
        ("../My Images/APP.SIF", "/My Images/APP.SIF"),
        ("~/app.sif", str(Path.home() / "app.sif")),
        ("docker://nvcr.io/nvidia/pytorch:24.01-py3", "nvcr.io/nvidia/pytorch:24.01-py3"),
    ],
)
def test_an_image_is_named_as_apptainers_users_name_it(text, value):
    assert image_value(text, Path("/project")) == value


def test_other_sources_of_apptainers_are_refused():
    with pytest.raises(BadInput, match=".sif file"):
        image_value("oras://registry.example.com/app.sif")


@pytest.mark.parametrize(
    ("engine", "program", "reason"),
    [
        ("", None, "No Docker engine is running.*Apptainer would do too"),
        (" Apptainer", None, "no apptainer on PATH.*module load apptainer"),
        ("", "apptainer version 1.0.3", "Apptainer 1.0.3 is too old"),
    ],
)
def test_without_an_engine_a_cell_is_skipped_with_the_cure(
    firstbad, index, monkeypatch, engine, program, reason
):
    folders = [one for one in os.environ["PATH"].split(":") if not os.path.exists(f"{one}/apptainer")]  # noqa: PTH110
    monkeypatch.setenv("PATH", ":".join(folders))
    monkeypatch.setenv("FIRSTBAD_ENGINE", engine)
    if program:
        firstbad.write("../bin/apptainer", f"#!/bin/sh\necho {program}").chmod(0o755)
    (cell,) = run_scripts(firstbad, {"repro": ""}, IN_NGC)["cells"]

    assert cell["outcome"] == "skip" and re.search(reason, cell["reason"])


@pytest.mark.parametrize(("engine", "said"), [("podman", "DOCKER_HOST"), ("aptainer", "apptainer")])
def test_an_unknown_engine_is_bad_input(firstbad, index, monkeypatch, engine, said):
    firstbad.write("hosts.toml", f'[[slurm]]\nengine = "{engine}"')
    assert said in firstbad.json("doctor --hosts hosts.toml", code=2)["error"]
    monkeypatch.setenv("FIRSTBAD_ENGINE", engine)
    error = run_scripts(firstbad, {"repro": ""}, IN_NGC, code=2)["error"]
    assert error.startswith("FIRSTBAD_ENGINE") and said in error


def test_a_containers_user_keeps_the_groups_that_own_the_gpus_files(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(os, "getgroups", lambda: [group := tmp_path.stat().st_gid, group + 1])
    assert containers.device_groups(tmp_path) == [str(tmp_path.stat().st_gid)]

    rootless = SimpleNamespace(
        info=lambda: {"SecurityOptions": ["name=rootless"]}, version=lambda: {"Version": "5"}
    )
    access = containers.gpu_access(rootless, [Gpu("0", "A100")])
    assert access["Annotations"] == {"run.oci.keep_original_groups": "1"} and "GroupAdd" not in access


def test_a_streamed_error_is_read_in_its_old_and_its_new_form():
    events = [{"error": "old"}, {"errorDetail": {"code": 1, "message": "new"}}, {"stream": "fine"}]
    assert list(map(error_in, events)) == ["old", "new", None]


@pytest.mark.parametrize(
    ("own", "status", "given", "found"),
    [
        ("/torch:{0}/lib.real", "CUDA Driver OK", "/case", "/case:{0}/lib.real"),
        ("/torch:{0}/lib", "CUDA Driver OK", None, "/torch:{0}/lib.real"),
        ("/torch:{0}/lib", "System has unsupported display driver", None, "/torch:{0}/lib"),
        ("/torch:{0}/lib:/.singularity.d/libs", "", "/case", "/case:/.singularity.d/libs"),
    ],
)
def test_an_images_newer_driver_outlasts_a_cases_path_and_a_read_only_image(
    tmp_path, monkeypatch, own, status, given, found
):
    (tmp_path / "compat" / "lib.real").mkdir(parents=True)
    (tmp_path / "compat" / "lib.real" / "libcuda.so.1").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", own.format(tmp_path / "compat"))
    monkeypatch.setenv("_CUDA_COMPAT_STATUS", status)
    assert library_path(given) == found.format(tmp_path / "compat")
