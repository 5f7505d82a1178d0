"""Pull or convert an image into a folder of the cache.

Such a folder holds one SIF file, or a link to the user's own. Where a SIF file cannot be mounted, as on a host
without FUSE, it holds the unpacked image instead. Apptainer would otherwise unpack it for every probe.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.catalog import registry
from orchestrator.catalog.references import Reference
from orchestrator.envs.container.apptainer import program
from orchestrator.envs.container.engine import BuildFailed, recipe
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.plain import digest
from orchestrator.system import folders
from orchestrator.system.snapshots import file_hash
from orchestrator.system.watch import Watch

PACKED, UNPACKED = "image.sif", "rootfs"
_MAGIC = b"SIF_MAGIC"
# Before it reads a SIF file, Apptainer asks its remote endpoint for a key server. A node may have no internet.
_NO_REMOTE = "Active: none\nRemotes:\n  none: {}\n"


def root_of(folder: Path) -> Path | None:
    """Return the image in a folder, as Apptainer takes it."""
    return next((path for path in (folder / UNPACKED, folder / PACKED) if path.exists()), None)


def has_fuse() -> bool:
    return os.access("/dev/fuse", os.R_OK | os.W_OK)


def file_digest(file: Path, remembered: Path) -> str:
    """Return the digest of the user's SIF file. It is read again only if it has changed, since it may be 20 GB."""
    try:
        with file.open("rb") as opened:
            status, header = os.fstat(opened.fileno()), opened.read(64)
    except OSError as error:
        raise Unmet(f"The image {file} cannot be read: {error.strerror}. Check its path.") from None
    if _MAGIC not in header:
        raise Unmet(f"{file} is not a SIF image. Make one with `apptainer pull` or `apptainer build`.")
    note = remembered / digest(str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns)[:32]
    with suppress(FileNotFoundError):
        return note.read_text()
    found = f"sha256:{file_hash(file)}"
    folders.replace_file(note, found.encode())
    return found


def pull(reference: Reference, image_digest: str, folder: Path, watch: Watch) -> None:
    """Pull exactly the image with this digest. Apptainer's own cache would hold a second copy of it."""
    login = registry.login(reference.registry) or {}
    variables = {
        f"APPTAINER_DOCKER_{name.upper()}": login[name]
        for name in ("username", "password")
        if "password" in login
    }
    options = ["--no-https"] if registry.is_plain_http(reference.registry) else []
    source = f"docker://{reference.repository}@{image_digest}"
    if printed := _build(source, folder, watch, options, variables, packed=has_fuse()):
        raise Trouble(f"Pulling {reference} failed: {program.fatal_error(printed)}.")


def mounts(folder: Path, watch: Watch) -> bool:
    """Return whether this host can mount the folder's SIF file."""
    if not has_fuse():
        return False
    with folders.scratch() as scratch:
        code, printed = program.call(["exec", "--containall", str(folder / PACKED), "true"], scratch, watch)
    # Any other refusal, such as a site's ban on unsigned images, is reported when the first container starts.
    return not (code and re.search(r"fuse|squashfs", program.fatal_error(printed)))


def unpack(folder: Path, watch: Watch) -> None:
    if printed := _build(str(folder / PACKED), folder, watch, packed=False):
        raise Trouble(f"Unpacking {(folder / PACKED).resolve()} failed: {program.fatal_error(printed)}.")
    (folder / PACKED).unlink()


def add_python(base: Path, folder: Path, watch: Watch) -> None:
    """Copy an image into the folder, and run the command of `cuda.Dockerfile` in the copy."""
    (script,) = re.findall(r"^RUN ((?:.*\\\n)*.*)", recipe("cuda").read_text(), re.MULTILINE)
    # Without subordinate ids there is no user but root in there, so apt must not switch to its own.
    no_switch = "echo 'APT::Sandbox::User \"root\";' >/etc/apt/apt.conf.d/firstbad"
    lines = ["Bootstrap: localimage", f"From: {base}", "%post"]
    lines += ['for file in /.singularity.d/env/[1-8]*.sh; do [ ! -f "$file" ] || . "$file"; done']
    lines += [f"[ ! -d /etc/apt/apt.conf.d ] || {no_switch}", script, ""]
    (definition := folder / "python.def").write_text("\n".join(lines))
    options = [
        "--ignore-fakeroot-command"
    ]  # it is linked to the host's C library, and fails with an older one
    if printed := _build(str(definition), folder, watch, options, packed=base.is_file()):
        raise BuildFailed(program.fatal_error(printed), printed)


def _build(
    source: str,
    folder: Path,
    watch: Watch,
    options: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
    *,
    packed: bool,
) -> str | None:
    """Build an image that appears in the folder whole. If that fails, return what Apptainer printed."""
    name = PACKED if packed else UNPACKED
    with folders.scratch(inside=folder) as scratch:
        (scratch / "remote.yaml").write_text(_NO_REMOTE)
        settings = {
            "APPTAINER_CONFIGDIR": str(scratch),
            # The default level takes about ten times as long. Apptainer before 1.4 ignores this.
            "APPTAINER_MKSQUASHFS_ARGS": "-comp gzip -Xcompression-level 1",
            **(variables or {}),
        }
        form = [] if packed else ["--sandbox", "--fix-perms"]
        code, printed = program.call(
            ["build", "--disable-cache", *form, *options, name, source], scratch, watch, settings
        )
        if code:
            return printed or "it printed nothing"
        (scratch / name).rename(folder / name)
    return None
