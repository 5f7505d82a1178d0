"""The wheel platforms of an image, which need not be this machine's."""

_GLIBCS = (17, 28, *range(31, 41))
"""The minor versions that uv can resolve for."""
_ALIASES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def platform_tags(machine: str, glibc: str) -> tuple[str, ...]:
    """Best first. With no glibc it is musl."""
    if not glibc:
        return f"musllinux_1_2_{machine}", f"musllinux_1_1_{machine}", f"linux_{machine}"
    newest = max((minor for minor in _GLIBCS if minor <= int(glibc.split(".")[1])), default=_GLIBCS[0])
    names = [name for minor in range(newest, 4, -1) for name in (f"manylinux_2_{minor}", _ALIASES.get(minor))]
    return tuple(f"{name}_{machine}" for name in (*names, "linux") if name)


def uv_options(python: str, platform: str) -> list[str]:
    """What makes uv work for a Python that it cannot run. `platform` is the best tag."""
    family, major, minor, machine = platform.split("_", 3)
    name = "unknown-linux-musl" if family == "musllinux" else f"{family}_{major}_{minor}"
    return [f"--python-version={python}", f"--python-platform={machine}-{name}"]
