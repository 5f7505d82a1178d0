"""Build a source distribution, a git checkout or the user's project for an image.

The build runs in a throw-away container, against the image's Python, compiler and torch. Only the installed
files are kept, so an index's credentials never reach an image.
"""

from pathlib import Path

from orchestrator.catalog import git
from orchestrator.envs import gpu_builds, install
from orchestrator.envs.container import running
from orchestrator.envs.container.engine import Command, ImagePython
from orchestrator.envs.install import Installer
from orchestrator.model.lock import Distribution, Lock
from orchestrator.system import folders, inherit, uv
from orchestrator.system.watch import Watch


def build(
    dist: Distribution, lock: Lock, builder: ImagePython, installer: Installer
) -> tuple[Path, list[str]]:
    """Build and install a distribution in `builder`. Return the prefix and the installed paths in it."""
    folder, indexes, watch = installer.folder, installer.indexes, installer.watch
    variables = {
        "NETRC": str(Path.home() / ".netrc"),
        **inherit.inherited(*inherit.NETWORK, *inherit.IDENTITY, "NETRC", "MAX_JOBS", "UV_HTTP_*"),
        **inherit.inherited("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_INSECURE_HOST"),
        **uv.index_variables(indexes, folder),
        **dict.fromkeys(("UV_NO_CONFIG", "UV_NO_PROGRESS", "UV_NO_WRAP", "NO_COLOR"), "1"),
        "UV_PYTHON": builder.python,
        "UV_CACHE_DIR": str(folder / "uv"),
        "HOME": str(folder),
    }
    local = [folders.path_of(url) for url in (*indexes.urls, dist.url) if url.startswith("file:")]

    def pip_install(*arguments: str, limit: float = uv.LIMIT) -> None:
        command = Command(
            [
                *gpu_builds.prefix_in_container(lock.builds.get(dist.name)),
                uv.binary(),
                "pip",
                "install",
                *arguments,
            ],
            folder,
            folder,
            variables,
            read=[Path(uv.binary()), *local],
            programs=[folder / "tools" / "bin"],
            network=True,
        )
        code, printed = running.capture(builder, command, watch, limit)
        if code:
            raise uv.failure(printed, variables)

    source = _checkout(dist, folder, watch) if dist.kind == "git" else installer.source(dist)
    arguments = ["--prefix=prefix", "--no-sources", *source]
    if settings := lock.builds.get(dist.name):
        if tools := install.build_tools(settings, lock):
            pip_install("--target=tools", *tools)
        variables |= {"PYTHONPATH": str(folder / "tools"), **settings.env}
        pip_install(*arguments, "--no-build-isolation", *settings.arguments, limit=install.BUILD_LIMIT)
    elif lock.as_of:
        pip_install(*arguments, f"--exclude-newer={lock.as_of.isoformat()}")
    else:
        pip_install(*arguments)
    return folder / "prefix", install.installed_paths(dist, lock, folder / "prefix")


def _checkout(dist: Distribution, folder: Path, watch: Watch) -> list[str]:
    """Clone on the host, because the container lacks the user's keys and may lack git. Return uv's arguments."""
    repository, commit, fragment = git.split(dist.url)
    git.run("clone", "--quiet", "--no-checkout", "--", repository, "source", folder=folder, watch=watch)
    for words in (
        ["fetch", "--quiet", "origin", commit or "HEAD"],
        ["checkout", "--quiet", "FETCH_HEAD"],
        ["submodule", "update", "--quiet", "--init", "--recursive"],
    ):
        git.run(*words, folder=folder / "source", watch=watch)
    return ["--no-deps", f"./source/{fragment.partition('subdirectory=')[2]}"]
