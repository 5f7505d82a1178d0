"""Work out the wheel platform tags of an image or a remote host, which may differ from this machine's."""

_GLIBCS = (17, 28, *range(31, 41))
"""uv can resolve for these minor versions of glibc."""
OLD_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def platform_tags(machine: str, glibc: str) -> tuple[str, ...]:
    """Return the supported platform tags, best first. An empty `glibc` means musl."""
    if not glibc:
        return f"musllinux_1_2_{machine}", f"musllinux_1_1_{machine}", f"linux_{machine}"
    newest = nearest_glibc(int(glibc.split(".")[1]))
    names = [
        name for minor in range(newest, 4, -1) for name in (f"manylinux_2_{minor}", OLD_NAMES.get(minor))
    ]
    return tuple(f"{name}_{machine}" for name in (*names, "linux") if name)


def nearest_glibc(minor: int) -> int:
    """Return the newest glibc minor version that uv supports and that is no newer than `minor`."""
    return max((known for known in _GLIBCS if known <= minor), default=_GLIBCS[0])


def uv_options(python: str, platform: str) -> list[str]:
    """Return the options that make uv target a Python that it cannot run. `platform` is its best tag."""
    family, major, minor, machine = platform.split("_", 3)
    name = "unknown-linux-musl" if family == "musllinux" else f"{family}_{major}_{minor}"
    return [f"--python-version={python}", f"--python-platform={machine}-{name}"]
