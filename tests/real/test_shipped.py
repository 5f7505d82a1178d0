"""What each shipped case must find. They download many torch releases between them."""

import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.system.folders import shipped
from tests.rigs.matrices import by_cell
from tests.rigs.needs import need

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(3600)]


def boundary(done):
    return done["result"], done["last_good"], done["first_bad"]


def test_vmap_mask_by_torch(firstbad):
    done = firstbad.json("bisect --case vmap_mask --package torch --jobs 1")
    assert (*boundary(done), done["culprit"]) == ("found", "2.5.1", "2.6.0", "torch")


def test_vmap_mask_train_with_and_without_deepspeed(firstbad):
    need("g++")
    options = "--case vmap_mask_train --cell transformers=4.57.1 --cell"
    old = firstbad.json("run", shipped("matrix") / "cpu.toml", options, "torch=2.9.0")
    assert {cell["outcome"] for cell in old["cells"]} == {"pass"}
    new = firstbad.json("run", shipped("matrix") / "cpu.toml", options, "torch=2.16.0")
    assert [cell["outcome"] for cell in new["cells"]] == ["pass", "fail", "pass"]
    assert new["cells"][1]["signature"].startswith("AttributeError")


def test_gemmas_activation_is_the_first_module_that_parts(firstbad):
    options = (
        "-p transformers --good 4.38.0 --bad 4.39.3 --with torch==2.2.2 --with numpy==1.26.4 --compare output"
    )
    done = firstbad.json("bisect", Path(__file__).with_name("scripts") / "gemma_gelu.py", options)
    assert (*boundary(done), done["first_module"]) == (
        "found",
        "4.38.2",
        "4.39.0",
        "model.layers.0.mlp.act_fn",
    )
    assert [change["function"] for change in done["changes"]] == ["GemmaMLP.__init__"]


def test_fx_erase_node(firstbad):
    assert boundary(firstbad.json("bisect --case fx_erase_node --jobs 1")) == ("found", "1.11.0", "1.12.0")


def test_sdpa_amp_dtype(firstbad):
    need("g++")
    done = firstbad.json("bisect --case sdpa_amp_dtype --fix")
    assert (*boundary(done), done["first_fixed"]) == ("found", "2.4.1", "2.5.0", "2.5.1")


def test_cublas_ld_path_needs_both_the_first_wheel_and_the_other_cublas(firstbad, tmp_path, monkeypatch):
    install = [sys.executable, "-m", "uv", "pip", "install", "--no-cache", f"--target={tmp_path}/other"]
    subprocess.run([*install, "nvidia-cublas-cu12==12.9.*"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/other/nvidia/cublas/lib")
    done = firstbad.json("bisect --case cublas_ld_path --python 3.11", code=3)
    assert "your shell's LD_LIBRARY_PATH and the wheel torch-2.10.0-cp311" in done["reason"]
    flags = done.note("use_conditions").partition("add: ")[2]
    again = firstbad.json("bisect --case cublas_ld_path --python 3.11 --no-fix", flags)
    assert boundary(again) == ("found", "2.9.1", "2.10.0")


def test_apex_layer_norm_is_skipped_without_a_gpu(firstbad):
    done = firstbad.json("bisect --case apex_layer_norm", code=4)
    assert {probe["outcome"] for probe in done["probes"]} == {"skip"}
    assert "needs 1 NVIDIA GPU" in done["reason"]


def test_apex_layer_norm_cause_shows_with_gcc_7_only(firstbad, tmp_path):
    need("g++", "micromamba")
    create = ["micromamba", "create", "--yes", f"--prefix={tmp_path}/gcc", "--channel=conda-forge"]
    subprocess.run([*create, "gxx_linux-64=7.5.0"], check=True)
    # Debian's Python keeps pyconfig.h in a folder that only Debian's own compilers search.
    (headers := tmp_path / "include").mkdir()
    (headers / "x86_64-linux-gnu").symlink_to("/usr/include/x86_64-linux-gnu")
    firstbad.write(
        "matrix.toml",
        f"""
        cases = "apex_layer_norm_cause"
        python = "3.11"
        [axes]
        torch = ["2.1.2", "2.2.0"]
        [axes.env]
        new = {{}}
        old = {{ CXX = "{tmp_path}/gcc/bin/x86_64-conda-linux-gnu-g++", CPATH = "{headers}" }}
        """,
    )
    failures = {
        cell: text
        for cell, text in by_cell(firstbad.json("run matrix.toml", code=1), "signature").items()
        if text
    }
    assert failures == {
        "2.2.0 old": "RuntimeError: memory format option is only supported by strided tensors"
    }
