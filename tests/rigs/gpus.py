"""Stand-ins for a GPU host, as the test machines have none: its tools, its driver's library, and torch.

The library is compiled, and is found only through LD_LIBRARY_PATH, as on GKE. It reads the same variables as the
real one. The stand-in for torch reaches it as torch does, and falls back to the CPU as quietly.
"""

import subprocess
from pathlib import Path

from tests.rigs.needs import need

TORCH = Path(__file__).with_name("stand_in_torch.py").read_text()
_DRIVER = Path(__file__).with_name("stand_in_driver.c")
_ROCMINFO_AGENT = """*******
Agent {number}
*******
  Name:                    {name}
  Uuid:                    {uuid}
  Marketing Name:          {model}
  Device Type:             {kind}
  Pool Info:
    Pool 1
      Segment:                 GLOBAL; FLAGS: COARSE GRAINED
      Size:                    201310208(0xbffc000) KB
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--{name}:sramecc+:xnack-
"""


def stand_in(folder, count, model="NVIDIA A100-SXM4-80GB", driver="580.65.06", capability="8.0", **library):
    """Write nvidia-smi into a folder for PATH, and the driver into its `lib64`, for LD_LIBRARY_PATH.

    With no GPUs, nvidia-smi fails, as the real one does.
    """
    rows = "".join(
        f"{n}, GPU-{n:08x}-0000-0000-0000-000000000000, {model}, {driver}, 81920, {capability}\n"
        for n in range(count)
    )
    _program(folder / "nvidia-smi", rows)
    _program(folder / "rocminfo", "")
    if count:
        compile_driver(folder / "lib64" / "libcuda.so.1", count, **library)
    return folder


def give(monkeypatch, tmp_path, count, **traits):
    """Give NVIDIA GPUs to the `firstbad` fixture's machine, and return the driver's folder."""
    folder = stand_in(tmp_path / "bin", count, **traits) / "lib64"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    return folder


def report_memory(folder):
    """Have nvidia-smi say that the first GPU uses as many MiB as the returned file holds."""
    program, used = folder / "nvidia-smi", folder / "used"
    used.write_text("0")
    answer = f'case "$*" in *memory.used*) echo "GPU-00000000-0000-0000-0000-000000000000, $(cat {used})"; exit; esac'
    program.write_text(program.read_text().replace("\n", f"\n{answer}\n", 1))
    return used


def track_memory(folder, mode="Default"):
    """Have the stand-in for torch note what each process holds, and nvidia-smi add that up for the first GPU."""
    program, held, uuid = folder / "nvidia-smi", folder / "held", "GPU-00000000-0000-0000-0000-000000000000"
    held.mkdir()
    answer = f"""case "$*" in
*memory.used*) for f in {held}/*; do [ -d "/proc/${{f##*/}}" ] && read n < "$f" && used=$((used + n)); done 2>&-
    echo "{uuid}, ${{used:-0}}"; exit;;
*compute_mode*) echo "{uuid}, {mode}"; exit;;
esac"""
    program.write_text(program.read_text().replace("\n", f"\n{answer}\n", 1))


def give_amd(tmp_path, uuids):
    """Give AMD GPUs to that machine, and return the files with which a ROCm wheel of torch brings its runtime."""
    agents = [("EPYC", "CPU-XX", "AMD EPYC", "CPU")]
    agents += [("gfx942", uuid, "AMD Instinct MI300X", "GPU") for uuid in uuids]
    listing = "".join(
        _ROCMINFO_AGENT.format(number=number, name=name, uuid=uuid, model=model, kind=kind)
        for number, (name, uuid, model, kind) in enumerate(agents, 1)
    )
    _program(tmp_path / "bin" / "rocminfo", f"\x1b[37mROCk module version 6.10.5 is loaded\x1b[0m\n{listing}")
    runtime = compile_driver(tmp_path / "rocm" / "libamdhip64.so", len(uuids))
    return {"torch/lib/libamdhip64.so": runtime.read_bytes()}


def compile_driver(path, count, *, error=0, fastest_last=False):
    """`error` is what starting it returns. With `fastest_last`, CUDA's default order is not nvidia-smi's."""
    need("cc")
    path.parent.mkdir(parents=True, exist_ok=True)
    settings = [f"-DCOUNT={count}", f"-DERROR={error}", f"-DFASTEST_LAST={int(fastest_last)}"]
    subprocess.run(["cc", "-shared", "-fPIC", *settings, _DRIVER, "-o", path], check=True)
    return path


def torch(cuda="12.8", hip=None, architectures=("sm_80", "sm_90")):
    """Return the source of a stand-in for one build of torch."""
    return f"BUILD = {(cuda, hip, list(architectures))!r}\n{TORCH}"


def _program(path, prints):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\ncat <<END\n{prints}END\n" if prints else "#!/bin/sh\nexit 9\n")
    path.chmod(0o755)
