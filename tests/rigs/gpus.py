"""A stand-in for nvidia-smi, as the test machines have no GPU."""


def stand_in(folder, count, model="NVIDIA A100-SXM4-80GB", driver="580.65.06", capability="8.0"):
    """Write it into a folder, which the caller puts on PATH. With no GPUs it fails, as the real one does."""
    rows = "".join(
        f"{n}, GPU-{n:08x}-0000-0000-0000-000000000000, {model}, {driver}, 81920, {capability}\n"
        for n in range(count)
    )
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "nvidia-smi"
    program.write_text(f"#!/bin/sh\ncat <<END\n{rows}END\n" if count else "#!/bin/sh\nexit 9\n")
    program.chmod(0o755)
    return folder
