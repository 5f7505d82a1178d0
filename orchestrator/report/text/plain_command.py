"""Write the shell commands that repeat a probe without firstbad, on the exact versions of its lock."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator

from orchestrator.catalog import git
from orchestrator.catalog.indexes import TORCH_INDEX
from orchestrator.model.case import BUILD_TOOLS
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.recipe import Launch
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.model.secrets import SET_ASIDE
from orchestrator.model.versions import minor_of


def plain_command(
    lock: Lock,
    launch: Launch,
    repository: str | None = None,
    *,
    gpu_host: bool = False,
    sources: Iterable[str] = (),
    shown: Callable[[str], str] = str,
    folder: str = "repro-env",
) -> str:
    """Return the commands as a script. If `repository` is given, it replaces the path of our own clone.

    `sources` are the scripts and Makefiles that the command may run. `shown` gives what may be said of an address.
    """
    variables = [f"{name}={shlex.quote(value)}" for name, value in launch.variables.items()]
    on_gpus = gpu_host and launch.gpus != 0
    if on_gpus and launch.script and launch.launcher == "deepspeed":
        # deepspeed starts a process for each. With --num_gpus it would ignore the GPUs that the reader was given.
        first = ",".join(map(str, range(launch.nproc)))
        variables.insert(0, f"CUDA_VISIBLE_DEVICES=${{CUDA_VISIBLE_DEVICES:-{first}}}")
    run = " ".join([*variables, launch.by_hand(on_gpus=on_gpus)])
    # The store has no secret, so the reader's shell puts it in. Each stand-in is inside single quotes.
    run = SET_ASIDE.sub(r"""'"$\1"'""", run)
    remarks = [
        *(f"# Needs the variable {name}." for name in launch.secrets),
        *(f"# Needs {name} in this folder." for name in launch.data),
        *(
            f"# {name} has several builds of this version. This was {dist.filename}."
            for name in lock.other_wheels
            if (dist := lock.get(name))
        ),
    ]
    if lock.image:
        inside = " && ".join([*install_commands(lock, ["pip", "install"], repository, shown=shown), run])
        gpus = " --gpus all" if on_gpus else ""
        passed = "".join(f" -e {name}" for name in launch.secrets)
        flags = f'--rm{gpus}{passed} -v "$PWD":/work -w /work'
        return "\n".join(
            [*remarks, f"docker run {flags} {shown(lock.image.reference)} sh -c {shlex.quote(inside)}"]
        )
    venv = [f"uv venv --python {minor_of(lock.python)} {folder}", f". {folder}/bin/activate"]
    uv_commands = re.findall(r"(?:\buv|\$[({]UV[)}]) (run|sync)\b", "\n".join([run, *sources]))
    if "run" in uv_commands:
        venv.append('export UV_PROJECT_ENVIRONMENT="$VIRTUAL_ENV" UV_NO_SYNC=1  # for `uv run`')
    if "sync" in uv_commands:
        remarks.append("# Leave out `uv sync`, which would install other versions.")
    return "\n".join(
        [*remarks, *venv, *install_commands(lock, ["uv", "pip", "install"], repository, shown=shown), run]
    )


def install_commands(
    lock: Lock,
    install: list[str],
    repository: str | None = None,
    *,
    no_deps: bool = True,
    shown: Callable[[str], str] = str,
) -> Iterator[str]:
    """Yield the commands that install exactly this lock. `install` is how each of them starts."""
    start = [*install, "--no-deps"] if no_deps else install

    def line(dists: list[Distribution], *options: str) -> str:
        return shlex.join([*start, *options, *(shown(_pin(dist, repository)) for dist in dists)])

    ordinary = [dist for dist in lock.distributions if dist.name not in lock.builds]
    # Pins alone give today's build tools. The date goes only on what is built, as it would hide a later pin.
    as_of = lock.as_of if "uv" in install else None
    dated = [dist for dist in ordinary if as_of and dist.kind in ("sdist", "git")]
    if undated := [dist for dist in ordinary if dist not in dated]:
        yield line(undated, *_torch_source(lock, "uv" in install))
    if dated:
        exempt = (f"--exclude-newer-package={dist.name}=false" for dist in dated)
        yield line(dated, f"--exclude-newer={as_of:%Y-%m-%dT%H:%M:%SZ}", *exempt)
    for dist in lock.distributions:
        if build := lock.builds.get(dist.name):
            yield shlex.join([*install, *BUILD_TOOLS, *build.requires])
            variables = "".join(f"{name}={shlex.quote(value)} " for name, value in build.env.items())
            yield variables + line(
                [dist], "--no-build-isolation", f"--no-binary={dist.name}", *build.arguments
            )


def _torch_source(lock: Lock, with_uv: bool) -> list[str]:
    torch = lock.get("torch")
    if not torch or torch.commit or "+" not in torch.version:
        return []
    folder = f"nightly/{lock.cuda}" if ".dev" in torch.version else lock.cuda
    index = f"--extra-index-url={TORCH_INDEX}/{folder}"
    return [index, "--index-strategy=unsafe-best-match"] if with_uv else [index]


def _pin(dist: Distribution, repository: str | None) -> str:
    is_local = dist.url.startswith(SNAPSHOT)
    if is_local and not dist.commit:
        return f"./{dist.filename}" if dist.filename else "."
    if dist.kind != "git" and not is_local:
        return f"{dist.name} @ {dist.url}" if dist.commit else f"{dist.name}=={dist.version}"
    origin, commit, fragment = git.split(dist.commit or dist.url)
    if repository and "/clones/" in origin:
        origin = git.address(repository)
    return f"{dist.name} @ git+{origin}@{commit}{fragment}"
