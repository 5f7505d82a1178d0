"""The `cuda` axis and nightlies, against a loopback index with the PyTorch index's layout."""

from datetime import UTC, datetime

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.model.lock import Distribution
from orchestrator.resolve.torch_build import build_of
from tests.rigs import gpus
from tests.rigs.locks import locked, planned
from tests.rigs.matrices import by_cell, run_scripts, shown

BUG = "raise ValueError('the bug')"


def versions(firstbad, done, position):
    return {one["name"]: one["version"] for one in shown(firstbad, done, position)["lock"]["distributions"]}


def test_only_the_torch_family_comes_from_the_builds_index_and_nothing_falls_back(firstbad, index):
    index.add("numpy", "2.0")
    index.add("numpy", "1.0", at="cpu")
    for version in ("2.8.0", "2.9.0"):
        index.add("torch", version, requires=["numpy"])
    for build in ("cpu", "rocm6.4"):
        index.add("torch", f"2.9.0+{build}", requires=["numpy"], at=build, uploaded=None)
    spec = '[axes]\ntorch = ["2.8.0", "2.9.0"]\ncuda = ["default", "CPU", "rocm6.4", 12.6]'
    done = run_scripts(firstbad, {"a": "import torch"}, spec, code=0)
    outcomes = by_cell(done)
    assert [cell for cell in outcomes if outcomes[cell] == "pass"] == [
        *("2.8.0 default", "2.9.0 default", "2.9.0 cpu", "2.9.0 rocm6.4")
    ]
    assert set(outcomes.values()) == {"pass", "uninstallable"}
    assert by_cell(done, "reason")["2.9.0 cu126"] == "torch 2.9.0 has no cu126 build on the PyTorch index."
    assert versions(firstbad, done, 5) == {"numpy": "2.0", "torch": "2.9.0+cpu"}
    assert shown(firstbad, done, 6)["lock"]["cuda"] == "rocm6.4"


@pytest.mark.slow
def test_a_torch_that_only_a_dependency_asks_for_never_falls_back_either(firstbad, index):
    index.add("torch", "2.9.0")
    index.add("torch", "2.8.0+cpu", at="cpu")
    index.add("lib", "1.0", requires=["torch"])
    index.add("lib", "2.0", requires=["torch>=2.9"])
    done = run_scripts(firstbad, {"a": "import torch"}, '[axes]\nlib = "all"\ncuda = ["cpu", "xpu"]')
    assert list(by_cell(done).values()) == ["pass", *["uninstallable"] * 3]


def test_a_pytorch_index_that_refuses_everything_is_an_error(firstbad, index):
    index.add("torch", "2.9.0")
    done = run_scripts(firstbad, {"a": "import torch"}, 'with = ["torch"]\n[axes]\ncuda = "cpu"', code=4)
    assert "403" in done.out


@pytest.mark.slow
def test_bisects_builds(firstbad, index):
    index.add("torch", "2.9.0")
    for build, code in [("cpu", ""), ("cu126", ""), ("cu128", ""), ("cu129", BUG), ("cu130", BUG)]:
        index.add("torch", f"2.9.0+{build}", code, at=build)
    firstbad.write("repro.py", "import torch")
    done = firstbad.json("bisect repro.py --axis cuda --good 12.6 --bad cu130 --with torch==2.9.0")
    assert (done["last_good"], done["first_bad"], done["culprit"]) == ("cu128", "cu129", "cuda")


@pytest.mark.slow
def test_nightlies_are_bisected_by_date_and_the_indexs_own_dates_play_no_part(firstbad, index):
    index.add("torch", "2.9.0")
    index.add("torch", "2.9.0+cpu", at="cpu")
    index.add("dep", "1.0", uploaded="2025-01-01")
    index.add("dep", "2.0", "raise KeyError", uploaded="2026-06-01")
    for day in range(1, 6):
        code = "import dep\n" + BUG * (day >= 4)
        index.add("torch", f"2.10.0.dev2025110{day}+cpu", code, at="nightly/cpu", requires=["dep"])
    firstbad.write("repro.py", "import torch")
    done = firstbad.json("bisect repro.py -p torch --good 2025-11-02 --bad nightly --as-of era")
    assert (done["last_good"], done["first_bad"]) == ("2.10.0.dev20251103", "2.10.0.dev20251104")

    run = run_scripts(firstbad, {"a": ""}, '[axes]\ntorch = ["latest", "nightly"]\ncuda = "cpu"')
    assert by_cell(run) == {"2.9.0 cpu": "pass", "2.10.0.dev20251105 cpu": "pass"}


@pytest.fixture
def dated(index):
    """Three releases. Those of the PyTorch index were all copied there in 2026."""
    for version, day in {"2.6.0": "2025-01-29", "2.7.0": "2025-04-23", "2.8.0": "2025-08-06"}.items():
        index.add("torch", version, uploaded=day)
        for build in ("cpu", "cu128")[: 1 if version == "2.6.0" else 2]:
            index.add("torch", f"{version}+{build}", at=build, uploaded="2026-05-01")
    index.add("torch", "2.9.0+cpu", at="cpu", uploaded="2025-01-01")


@pytest.mark.parametrize(
    ("line", "build", "month", "found"),
    [
        ("torch", "cpu", 2, "2.6.0+cpu"),
        ("torch", "cpu", 12, "2.8.0+cpu"),
        ("torch==2.8.0", "cpu", 2, "2.8.0+cpu"),
        ("torch", "cu128", 2, "2.7.0+cu128"),
    ],
)
def test_a_date_holds_for_every_build(firstbad, dated, line, build, month, found):
    as_of = datetime(2025, month, 15, tzinfo=UTC)
    assert locked(firstbad, line, values={"cuda": build}, as_of=as_of) == {"torch": found}


def test_a_date_holds_where_a_builds_folder_is_an_ordinary_index(firstbad, index, dated):
    as_of = datetime(2025, 2, 15, tzinfo=UTC)
    assert locked(firstbad, "torch", as_of=as_of, index=[f"{index.torch}/cpu", index.url]) == {
        "torch": "2.6.0+cpu"
    }


def test_a_torch_that_no_index_dates_is_marked(firstbad, index):
    index.add("torch", "2.9.0+cpu", at="cpu")
    lock = planned(firstbad, "torch", values={"cuda": "cpu"}, as_of=datetime(2025, 2, 15, tzinfo=UTC)).lock
    assert lock.undated == ("torch",)


@pytest.mark.parametrize("builds", [["cu126", "cu130"], ["cu126"]])
def test_a_dropped_build_holds_no_other_back_and_does_not_pass(firstbad, index, builds):
    index.add("torch", "2.16.0+cpu", at="cpu")
    for build, days in {"cu126": [1109], "cu130": [1109, 1227], "cpu": [1109, 1227]}.items():
        for day in days:
            index.add("torch", f"2.17.0.dev2026{day}+{build}", at=f"nightly/{build}")
    done = run_scripts(firstbad, {"a": ""}, f'[axes]\ntorch = "nightly"\ncuda = {builds}', "--dry-run")
    assert by_cell(done) == {
        f"2.17.0.dev20261227 {build}": {"cu126": "uninstallable"}.get(build) for build in builds
    }
    assert "no nightly torch for cu126 since 2026-11-09" in done.err


@pytest.mark.parametrize(
    ("lines", "values", "found"),
    [
        (["torch", "torchcodec"], {}, "0.7+cpu"),
        (["torch", "torchcodec==0.6"], {}, "0.6"),
        (["torch"], {"torchcodec": "0.6"}, "torchcodec 0.6 has no cpu build on the PyTorch index."),
        (["torch==2.10.0.dev20251101", "torchcodec"], {}, "0.9.dev20251101+cpu"),
    ],
)
def test_what_is_compiled_for_torch_comes_from_its_build(firstbad, index, lines, values, found):
    index.series("torchcodec", ["0.6", "0.7", "0.8"], lambda _: "")
    index.add("torch", "2.9.0+cpu", at="cpu")
    index.add("torchcodec", "0.7+cpu", at="cpu")
    for day in (20251101, 20251102):
        index.add("torch", f"2.10.0.dev{day}+cpu", at="nightly/cpu")
        index.add("torchcodec", f"0.9.dev{day}+cpu", at="nightly/cpu")
    answer = locked(firstbad, *lines, values={"cuda": "cpu", **values})
    assert (answer if isinstance(answer, str) else answer["torchcodec"]) == found


@pytest.mark.parametrize(
    ("backend", "cards", "values", "found"),
    [
        ("cu128", 0, {}, "2.8.0+cu128"),
        ("cu128", 0, {"cuda": "cpu"}, "2.9.0+cpu"),
        ("auto", 0, {}, "2.9.0+cpu"),
        pytest.param("auto", 1, {}, "2.8.0+cu128", marks=pytest.mark.slow),
    ],
)
def test_uvs_torch_backend_is_the_default_build(
    firstbad, index, dated, tmp_path, monkeypatch, backend, cards, values, found
):
    gpus.give(monkeypatch, tmp_path, cards, driver="570.26")
    monkeypatch.setenv("UV_TORCH_BACKEND", backend)
    index.add("lib", "1.0", requires=["torch"])
    assert locked(firstbad, "lib", values=values)["torch"] == found


def test_a_backend_in_uvs_settings_is_checked_and_matters_only_to_torch(firstbad, index, monkeypatch):
    index.add("lib", "1.0")
    monkeypatch.setenv("UV_CONFIG_FILE", str(firstbad.write("uv.toml", '[pip]\ntorch-backend = "cpu"')))
    assert locked(firstbad, "lib") == {"lib": "1.0"}
    firstbad.write("uv.toml", 'torch-backend = "fast"')
    with pytest.raises(BadInput, match="`torch-backend`: 'fast' is not a torch build"):
        locked(firstbad, "lib")


def test_the_default_wheel_tells_its_cuda_by_what_it_depends_on():
    def lock(**versions):
        return [Distribution(name.replace("_", "-"), one, "wheel", "", "") for name, one in versions.items()]

    assert build_of(lock(torch="2.9.0", nvidia_cuda_runtime_cu12="12.8.90")) == "cu128"
    assert build_of(lock(torch="2.11.0", nvidia_cuda_runtime="13.0.96")) == "cu130"
    assert build_of(lock(torch="1.11.0")) is None


@pytest.mark.slow
def test_the_shipped_nightly_matrix_expands_over_all_four_axes(firstbad, index):
    for name, versions in {"transformers": ["4.57.6", "5.0.0"], "deepspeed": ["0.20.3"]}.items():
        index.series(name, versions, lambda _: "")
    for name in ("numpy", "setuptools"):
        index.add(name, "1.0")
    index.add("torch", "2.16.0")
    for build in ("cpu", "cu130"):
        index.add("torch", f"2.16.0+{build}", at=build)
        index.add("torch", f"2.17.0.dev20261224+{build}", at=f"nightly/{build}")
    cells = firstbad.json("run nightly --dry-run --case vmap_mask_train --case cublas_ld_path")["cells"]
    assert len(cells) == 2 * 3 * (2 * 2 + 1)
    assert {cell["cell"]["cuda"] for cell in cells if cell["outcome"]} == {"cu132"}
    assert {cell["cell"]["torch"] for cell in cells} == {"2.16.0", "2.17.0.dev20261224"}


def test_a_login_in_the_torch_index_serves_for_installing_and_is_kept_nowhere(
    firstbad, index, private, tmp_path
):
    index.login, private.login = "me:other", "ann:s3cret/word"
    index.add("dep", "1.0")
    private.add("torch", "2.9.0+cpu", at="cpu", requires=["dep"])
    options = f"--index {index.url.replace('//', '//me:other@')} "
    options += f"--torch-index {private.torch.replace('//', '//ann:s3cret%2Fword@')}"
    done = run_scripts(
        firstbad, {"a": "import torch"}, '[axes]\ntorch = "latest"\ncuda = "cpu"', options, code=0
    )
    assert by_cell(done) == {"2.9.0 cpu": "pass"} and "s3cret" not in done.out + done.err
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"s3cret" in file.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize("front_pages", [True, False])
def test_the_rocm_sdk_comes_from_the_builds_index(firstbad, index, front_pages):
    index.front_pages = front_pages
    parts = ["rocm-sdk-core", "rocm-sdk-libraries", "rocm-sdk-device-gfx942", "rocm-sdk-device-gfx90a"]
    index.add("torch", "2.15.0+rocm7.14", at="rocm7.14", requires=["rocm[libraries]==7.14.*"])
    index.add("rocm", "7.14.0", at="rocm7.14", source=True, requires=parts, extras=["libraries"])
    for name in parts:
        index.add(name, "7.14.0", at="rocm7.14")
    for stranger in ("rocm", "rocm-sdk-core", "rocm-sdk-device-gfx942"):
        index.add(stranger, "7.14.9")
    versions = locked(firstbad, "torch", values={"cuda": "rocm7.14"})
    assert versions == {"torch": "2.15.0+rocm7.14", **dict.fromkeys(["rocm", *parts], "7.14.0")}
