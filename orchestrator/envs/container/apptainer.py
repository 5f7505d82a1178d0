"""Run containers with Apptainer, which needs no root and no daemon.

Its images are folders in the cache, and its name for an image is the folder's path.
"""

import csv
import io
import json
import os
import platform
import re
import selectors
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from orchestrator.catalog import references, registry
from orchestrator.catalog.references import Reference
from orchestrator.catalog.registry import ImageManifest, Repository
from orchestrator.envs.cache import Cache
from orchestrator.envs.container import limits, running
from orchestrator.envs.container.engine import (
    APPTAINER,
    CONTROL,
    BuildFailed,
    Command,
    ContainerSpec,
    EngineInfo,
    ImagePython,
    Layer,
    Mount,
    Output,
    recipe,
)
from orchestrator.envs.container.running import is_terminal
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.events import Stage
from orchestrator.model.machine import Image, is_image_file
from orchestrator.model.plain import digest
from orchestrator.model.size import show_size
from orchestrator.system import folders, inherit, process, uv
from orchestrator.system.snapshots import file_hash
from orchestrator.system.watch import Watch

PEAK = 4
"""A pull needs about this many times its download on disk: the layers, the unpacked image and the SIF file."""

PACKED, UNPACKED = "image.sif", "rootfs"
_MAGIC = b"SIF_MAGIC"
# Before it reads a SIF file, Apptainer asks its remote endpoint for a key server. A node may have no internet.
_NO_REMOTE = "Active: none\nRemotes:\n  none: {}\n"

BELOW = "below"
"""The link in an overlay's folder that leads to the folder of its base image."""
OVERLAY = "overlay"
LIMIT = 3600.0

NAME = "apptainer"
OLDEST = Version("1.1")
BUILD_LIMIT = 6 * 3600.0
FATAL = re.compile(r"^(?:\x1b\[\d+m)*(?:FATAL:|ERROR +:) +(.*)", re.MULTILINE)
_PASSED = (
    *("PATH", "HOME", "TMPDIR", "TERM", "LD_LIBRARY_PATH", "DOCKER_CONFIG", "APPTAINER_TMPDIR"),
    # A memory limit is set through the user's systemd session.
    *("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
)
"""Apptainer gets only these variables. APPTAINER_BIND and APPTAINERENV_* would let the host into a container."""


class Apptainer:
    keeps_images_in_cache = True
    fences_gpus = False

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._mounted: set[Path] = set()

    def describe(self) -> EngineInfo:
        version = usable_version()
        check_permission()
        return EngineInfo(APPTAINER, version)

    def identify(self, name: str) -> ImageManifest:
        if is_image_file(name):
            return ImageManifest(file_digest(Path(name), self._cache.folder / "surveys"))
        reference = references.parse(name)
        return Repository(reference).manifest(reference.digest or reference.tag or "latest")

    def has(self, image: Image) -> bool:
        return self._cache.has(_pulled_item(image))

    def reservation(self, image: Image, manifest: Callable[[], ImageManifest]) -> dict[str, int]:
        name = _pulled_item(image)
        if item := self._cache.item(name):
            return {name: item.size}
        size = sum(manifest().layers.values())
        if is_image_file(image.reference) and not has_fuse():
            size = Path(image.reference).stat().st_size
        return {name: PEAK * size}

    def pulled(self, image: Image, manifest: Callable[[], ImageManifest], watch: Watch) -> str:
        item = _pulled_item(image)
        folder = self._cache.folder / item
        if not self._cache.has(item):
            self._cache.make(item)
        if is_image_file(image.reference) and not (folder / UNPACKED).exists():
            self._link(image, folder)
        elif not root_of(folder):
            reference, size = references.parse(image.reference), sum(manifest().layers.values())
            watch.say(f"pulling {reference}, {show_size(size)}", Stage.PULLING)
            pull(reference, image.digest, folder, watch)
        if self._unpack_if_needed(folder, image.reference, watch) or not self._cache.has(item):
            self._cache.record(item, folders.disk_use(folder))
        return str(folder)

    def may_have_entrypoint(self, name: str) -> bool:
        """Return True, because every image has a run script. One from a registry runs its entrypoint, if any."""
        return True

    def item(self, *parts: object) -> str:
        return f"overlays/{digest(platform.machine(), parts)[:24]}"

    def name_of(self, item: str) -> str:
        return str(self._cache.folder / item)

    def is_built(self, item: str) -> bool:
        return self._cache.has(item)

    def add_python(self, item: str, base: str, watch: Watch) -> None:
        root = root_of(Path(base))
        assert root
        add_python(root, self._cache.make(item), watch)

    def add_layer(self, item: str, base: str, layer: Layer, watch: Watch) -> str:
        start = ImagePython(self, base, layer.python, entrypoint=False)
        return build_overlay(self._cache.make(item), start, layer, watch)

    def keep(self, item: str, base: str, links: Sequence[str]) -> None:
        self._cache.record(item, folders.disk_use(self._cache.folder / item), links)

    def run(self, request: ContainerSpec, output: Output, is_overdue: Callable[[], bool]) -> bool:
        run(request, output, is_overdue)
        return False

    def enter(self, request: ContainerSpec, output: Output) -> None:
        enter(request, output)

    def sweep(self) -> None:
        """Do nothing. A container is a child process, and ends with firstbad."""

    def _link(self, image: Image, folder: Path) -> None:
        """Point the folder at the user's file, which may have moved since the last command."""
        if self.identify(image.reference).digest != image.digest:
            raise Trouble(
                f"{image.reference} is no longer the file that the lock names. Run the command again."
            )
        link, file = folder / PACKED, Path(image.reference).resolve()
        if link.resolve() != file:
            (draft := folder / "link").unlink(missing_ok=True)
            draft.symlink_to(file)
            draft.replace(link)

    def _unpack_if_needed(self, folder: Path, name: str, watch: Watch) -> bool:
        if folder in self._mounted or (folder / UNPACKED).exists():
            return False
        if mounts(folder, watch):
            self._mounted.add(folder)
            return False
        watch.say(f"unpacking {name}, because this host cannot mount it")
        unpack(folder, watch)
        return True


def _pulled_item(image: Image) -> str:
    return f"pulls/{digest(image.digest, platform.machine())[:24]}"


def root_of(folder: Path) -> Path | None:
    """Return the image in a folder, as Apptainer takes it.

    A folder holds one SIF file, or a link to the user's own. Where a SIF file cannot be mounted, as on a host
    without FUSE, it holds the unpacked image instead. Apptainer would otherwise unpack it for every probe.
    """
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
        raise Trouble(f"Pulling {reference} failed: {fatal_error(printed)}.")


def mounts(folder: Path, watch: Watch) -> bool:
    """Return whether this host can mount the folder's SIF file, and programs can then read it."""
    if not has_fuse():
        return False
    with folders.scratch() as scratch:
        started = time.monotonic()
        code, printed = call(["exec", "--containall", str(folder / PACKED), "true"], scratch, watch)
        if code and re.search(r"fuse|squashfs", fatal_error(printed)):
            return False
        # Any other refusal, such as a site's ban on unsigned images, is reported when the first container starts.
        return _answers_statx(folder / PACKED, scratch, watch, limit=3 + 3 * (time.monotonic() - started))


def _answers_statx(image: Path, scratch: Path, watch: Watch, limit: float) -> bool:
    """Return whether uv comes to an end, with any exit code, when it reads a file of the mounted image.

    libfuse 3.18.0 to 3.18.2, as conda-forge builds it, never answers `statx`. Rust calls that for each file that it
    reads, so builds would hang, and so would a probe with the first release of a library that has Rust in it.
    """
    inside = Path(CONTROL, "uv")
    options = ["--containall", f"--mount={_mount(Mount(Path(uv.binary()), inside, True))}"]
    reading = [str(inside), "--config-file=/.singularity.d/runscript", "cache", "dir"]
    try:
        call(["exec", *options, str(image), *reading], scratch, watch, limit=limit)
    except Trouble:
        return False
    return True


def unpack(folder: Path, watch: Watch) -> None:
    if printed := _build(str(folder / PACKED), folder, watch, packed=False):
        raise Trouble(f"Unpacking {(folder / PACKED).resolve()} failed: {fatal_error(printed)}.")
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
    # That command is linked to the host's C library, and fails with an older one.
    options = ["--ignore-fakeroot-command"]
    if printed := _build(str(definition), folder, watch, options, packed=base.is_file()):
        raise BuildFailed(fatal_error(printed), printed)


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
        code, printed = call(
            ["build", "--disable-cache", *form, *options, name, source], scratch, watch, settings
        )
        if code:
            return printed or "it printed nothing"
        (scratch / name).rename(folder / name)
    return None


def build_overlay(folder: Path, base: ImagePython, layer: Layer, watch: Watch) -> str:
    """Fill the overlay's folder, and return what the check of the result printed.

    The folder is written directly. An overlay that is mounted for writing would need root's rights in the image, and
    cannot be on NFS, Lustre or GPFS.
    """
    with folders.scratch("firstbad-layer-", inside=folder) as scratch:
        for path, content in layer.files.items():
            watch.check()
            (to := scratch / path).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                to.write_bytes(content)
                to.chmod(0o755)
            else:
                shutil.copy2(content, to)  # not a link, through which a venv's probe could edit it
        plan = {**layer.plan, "places": {"site": layer.site, "prefix": layer.prefix}}
        (scratch / "plan.json").write_text(json.dumps(plan))
        _step("arrange", base, scratch, watch)
        (folder / OVERLAY).mkdir()
        (scratch / "upper").rename(folder / OVERLAY / "upper")
        (folder / BELOW).symlink_to(Path("..", "..", *Path(base.image).parts[-2:]))
        layered = ImagePython(base.engine, str(folder), base.python, entrypoint=False)
        return _step("check", layered, scratch, watch)


def _step(name: str, start: ImagePython, scratch: Path, watch: Watch) -> str:
    command = Command(["python", "-s", "-B", f"{CONTROL}/overlay.py", name], scratch, scratch)
    code, printed = running.capture(start, command, watch, LIMIT)
    if code:
        raise BuildFailed(f"exit code {code}", printed)
    return printed


def is_installed() -> bool:
    return shutil.which(NAME) is not None


def usable_version() -> str:
    """Return Apptainer's version. Raise Unmet, saying what to do, if there is no usable one."""
    cure = "Load its module, as in `module load apptainer` (for a host, under `setup`), or install it."
    found = re.search(r"\d+\.\d+\.\d+", process.ask(NAME, "--version", variables=variables()) or "")
    if not found:
        raise Unmet(f"There is no apptainer on PATH that runs. {cure}")
    if Version(found[0]) < OLDEST:
        raise Unmet(f"Apptainer {found[0]} is too old: firstbad needs {OLDEST} or newer. {cure}")
    return found[0]


def check_permission() -> None:
    """Raise Unmet if the kernel will not let Apptainer start a container. It is tried on an empty image."""
    with folders.scratch() as scratch:
        (scratch / "empty").mkdir()
        error = fatal_error(call(["exec", "--containall", "empty", "true"], scratch, Watch())[1])
    if "namespace" in error:
        cure = (
            "Ask the host's administrator to allow user namespaces (user.max_user_namespaces, and on Ubuntu "
            "an AppArmor profile for Apptainer), or to install apptainer-suid."
        )
    elif "capability set" in error:
        cure = "Run firstbad as a user other than root."
    else:
        return
    raise Unmet(f"Apptainer cannot start a container here: {error}. {cure}")


def variables() -> dict[str, str]:
    return inherit.inherited(*_PASSED, *inherit.NETWORK, *inherit.IDENTITY)


def call(
    arguments: Sequence[str],
    folder: Path,
    watch: Watch,
    more: Mapping[str, str] | None = None,
    *,
    limit: float = BUILD_LIMIT,
) -> tuple[int, str]:
    """Run Apptainer with `folder` for its temporary files, and return its exit code and output."""
    settings = {"APPTAINER_TMPDIR": str(folder), **variables(), **(more or {})}
    return process.capture(
        [NAME, "--nocolor", *arguments], folder=folder, variables=settings, watch=watch, limit=limit
    )


def fatal_error(printed: str) -> str:
    """Return the line in which Apptainer says why it gave up."""
    lines = FATAL.findall(printed) or printed.splitlines()
    return str(lines[-1]).strip().rstrip(".")[-400:] if lines else "it printed nothing"


def run(request: ContainerSpec, output: Output, is_overdue: Callable[[], bool]) -> None:
    """Run a container. Raise Trouble if Apptainer itself gives up, which says nothing about the image."""
    first = bytearray()

    def take(chunk: bytes) -> None:
        first.extend(chunk[: 10_000 - len(first)])
        output(1, chunk)

    process.run(
        command_line(request),
        folder=request.control,
        variables=_variables(request),
        output=take,
        stop=lambda: signal.SIGKILL if is_overdue() else None,
        scratch=request.command.scratch,
    )
    if not request.start.entrypoint and not request.has_begun:
        for error in FATAL.findall(first.decode(errors="replace")):
            if f'"{request.start.python}"' not in error:
                raise Trouble(f"Apptainer could not start the container: {error.strip().rstrip('.')}.")


def enter(request: ContainerSpec, output: Output) -> None:
    """Run a container for the user. On a terminal it prints there directly, so its banner shows."""
    pipe = None if is_terminal() else subprocess.PIPE
    with (
        subprocess.Popen(command_line(request), env=_variables(request), stdout=pipe, stderr=pipe) as child,
        selectors.DefaultSelector() as selector,
    ):
        for number, stream in ((1, child.stdout), (2, child.stderr)):
            if stream:
                selector.register(stream, selectors.EVENT_READ, number)
        while selector.get_map():
            for key, _ in selector.select():
                if chunk := os.read(key.fd, 1 << 16):
                    output(key.data, chunk)
                else:
                    selector.unregister(key.fileobj)


def command_line(request: ContainerSpec) -> list[str]:
    start, command, folder = request.start, request.command, Path(request.start.image)
    words = [NAME, "--nocolor", "--quiet", "run" if start.entrypoint else "exec", "--no-eval"]
    # By default a container sees the host's home, working folder, /tmp, processes and variables.
    words += ["--containall", "--no-mount=home,cwd,hostfs", "--pwd=/"]
    # Else /tmp is in memory, and holds 64 MB.
    (temporary := request.control / "tmp").mkdir(exist_ok=True)
    words.append(f"--workdir={temporary}")
    words += [f"--mount={_mount(mount)}" for mount in sorted(request.mounts, key=lambda mount: mount.target)]
    if command.gpus:
        words.append("--rocm" if command.gpus[0].vendor == "AMD" else "--nv")
    if command.is_probe and (memory := limits.memory()):
        words += [f"--memory={memory}", f"--memory-swap={memory}"]
    if (folder / BELOW).is_symlink():
        words.append(f"--overlay={folder / OVERLAY}:ro")
        folder = (folder / BELOW).resolve()
    if not (root := root_of(folder)):
        raise Trouble("The image has left the cache, or its file was moved.")
    return [*words, str(root), *start.argv]


def _variables(request: ContainerSpec) -> dict[str, str]:
    # A site may have `--nv` go through nvidia-container-cli, which would pass on no GPU without this.
    return variables() | ({"NVIDIA_VISIBLE_DEVICES": "all"} if request.command.gpus else {})


def _mount(mount: Mount) -> str:
    """Return the value of `--mount`. It is a line of CSV, so unlike `--bind` it takes any path."""
    fields = ["type=bind", f"source={mount.source.resolve()}", f"destination={mount.target}"]
    if mount.read_only:
        fields.append("ro")
    csv.writer(line := io.StringIO(), lineterminator="").writerow(fields)
    return line.getvalue()
