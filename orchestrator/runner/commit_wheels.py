"""Get the wheel of a commit in the way that a case says: from an address, or by its own build command.

The rest of the runner sees an ordinary wheel, which is resolved, sent to hosts and pooled like any other.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import parse_qs

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.catalog import git, interpreters
from orchestrator.catalog.build_tools import build_requirements_in
from orchestrator.catalog.releases import Catalog, releases_at
from orchestrator.envs.cache import Cache
from orchestrator.envs.install import BUILD_LIMIT, Installer
from orchestrator.envs.pool import Pool, item_name
from orchestrator.model.addresses import public
from orchestrator.model.case import CommitWheels
from orchestrator.model.cell import Cell, is_commit
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.model.events import Stage
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Target
from orchestrator.model.plain import digest
from orchestrator.model.recipe import Local, PackageSource, Recipe
from orchestrator.model.requirement import extras_of, name_of
from orchestrator.resolve.resolver import Resolver
from orchestrator.runner.origins import pins_in
from orchestrator.system import folders, inherit, process, uv
from orchestrator.system.python_libraries import with_libraries
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch


class CommitSources:
    def __init__(self, catalog: Catalog, cache: Cache, *, is_local: bool) -> None:
        """`is_local` says whether the probes run on this machine, where the builds always do."""
        self._catalog, self._cache, self._is_local = catalog, cache, is_local
        self._resolver, self._snapshots = Resolver(catalog, cache.folder), Snapshots(cache.folder)
        self._failed: dict[Path, Trouble] = {}

    def with_wheels(self, recipe: Recipe, cell: Cell, target: Target, watch: Watch) -> Recipe:
        """Return the recipe with a wheel in place of each commit for which the case has a source of wheels."""
        for name in cell.case.commits.keys() & cell.subjects:
            own = [line for line in recipe.requirements if name_of(line) == name]
            url = next(filter(None, (Requirement(line).url for line in own)), "")
            if not is_commit(url):
                continue
            source, wanted = cell.case.commits[name], sorted(set().union(*map(extras_of, own)))
            extras = f"[{','.join(wanted)}]" if wanted else ""
            recipe = replace(
                recipe,
                requirements=tuple(line for line in recipe.requirements if line not in own),
                sources=tuple(other for other in recipe.sources if other.name != name),
                builds={other: build for other, build in recipe.builds.items() if other != name},
                hashes={pin: known for pin, known in recipe.hashes.items() if name_of(pin) != name},
                commits=recipe.commits | {name: url},
            )
            if source.address:
                version, address = self._published(name, source.address, url, target)
                recipe = replace(
                    recipe,
                    requirements=(*recipe.requirements, f"{name}{extras}=={version}"),
                    sources=(*recipe.sources, PackageSource(name, "files", address)),
                )
            else:
                wheel = self._built(name, source, recipe, cell.case.env, target, watch)
                recipe = replace(recipe, local=(*recipe.local, replace(wheel, extras=extras)))
        return recipe

    def _published(self, name: str, template: str, url: str, target: Target) -> tuple[str, str]:
        """Return the version and the address of the commit's wheel that fits the target."""
        commit = git.split(url)[1] or ""
        place = template.replace("{commit}", commit)
        if place.endswith(".whl"):
            releases = releases_at(name, [place]) if self._catalog.pages.exists(place) else ()
        else:
            releases = self._catalog.page(place, name) or self._catalog.front_page(place, name)
        python = target.interpreter.version
        wheels = {
            str(release.version): found[0]
            for release in releases
            if (found := release.wheels(python, target.platforms))
        }
        if not wheels:
            what = f"no wheel for Python {target.interpreter.minor} here" if releases else "no wheel"
            raise Uninstallable(f"{name} {commit[:10]} has {what} at {place}.")
        if len(wheels) > 1:
            raise Trouble(
                f"{place} lists several versions of {name}: {', '.join(list(wheels)[:3])}. "
                "Give an address that has only one for each commit."
            )
        ((version, wheel),) = wheels.items()
        return version, f"{wheel.url}#sha256={wheel.sha256}" if wheel.sha256 else wheel.url

    def _built(
        self,
        name: str,
        source: CommitWheels,
        recipe: Recipe,
        env: dict[str, str],
        target: Target,
        watch: Watch,
    ) -> Local:
        if not self._is_local:
            python = interpreters.find_or_fetch(target.interpreter.minor, self._cache.resolver, watch)
            target = replace(target, interpreter=python)
        repository, commit, fragment = git.split(recipe.commits[name])
        assert commit and source.command
        inside = "".join(parse_qs(fragment.lstrip("#")).get("subdirectory", ()))
        key = digest(repository, inside, source.command, env, inherit.settings(), target.interpreter.build)
        kept = _Kept(self._cache.resolver / "checkouts" / f"{name}-{key[:16]}", repository, inside, watch)
        # A wheel is good only for the torch that it was built against.
        torch = [line for line in recipe.requirements if name_of(line) == "torch"]
        against = digest(torch, recipe.prefer.get("torch"), recipe.cuda)[:12] if torch else "any"
        from_scratch, incremental = (
            kept.folder / "built" / f"{commit}-{against}-{how}" for how in ("clean", "on")
        )
        memo = incremental if source.incremental else from_scratch
        with self._cache.locked(f"checkout-{kept.folder.name}", watch):
            with suppress(FileNotFoundError):
                snapshot, _, filename = memo.read_text().partition("/")
                if self._snapshots.has(snapshot):
                    return Local(snapshot, filename)
            if memo in self._failed:
                raise self._failed[memo]
            watch.say(f"building {name} {commit[:10]}", Stage.BUILDING)
            try:
                kept.switch(commit)
                tools = self._tools(kept.project, torch, recipe, target, watch)
                if is_clean := not (source.incremental and kept.was_built_with(tools)):
                    kept.clean()
                    self._make_venv(kept, tools, target, watch)
                wheel = self._run(name, commit, source.command, kept, env, watch)
            except Trouble as trouble:
                self._failed[memo] = trouble
                raise
            built = Local(self._snapshots.add({wheel.name: wheel}, watch), wheel.name)
            for file in (incremental, from_scratch):
                if file == memo or (is_clean and not file.exists()):
                    folders.replace_file(file, f"{built.snapshot}/{built.path}".encode())
            return built

    def _tools(self, project: Path, torch: list[str], recipe: Recipe, target: Target, watch: Watch) -> Lock:
        """Resolve what the commit says that its build needs, with pip, and with the cell's torch if it has one."""
        declared = build_requirements_in(project)
        wanted = Recipe(
            ("pip", *declared, *(() if "torch" in map(name_of, declared) else torch)),
            constraints=recipe.tools,
            cuda=recipe.cuda,
            prefer=recipe.prefer | pins_in(torch),
            indexes=recipe.indexes,
        )
        try:
            return self._resolver.resolve(wanted, target, watch)
        except Uninstallable as refusal:
            raise Trouble(f"The build's tools cannot be installed. {refusal}", refusal.log) from None

    def _make_venv(self, kept: "_Kept", tools: Lock, target: Target, watch: Watch) -> None:
        pool = Pool(self._cache, self._catalog)
        with self._cache.lease(pool.reservation(tools), watch) as lease:
            pool.fill(tools, target.interpreter, lease.scratch, watch)
            installer = Installer(
                lease.scratch, target.interpreter, self._catalog.indexes, self._cache.folder, watch
            )
            # Copies, as the command may install and edit what it likes.
            pool.link(
                (item_name(dist, tools) for dist in tools.distributions),
                installer.create(kept.venv),
                copy=True,
            )
        if not (kept.venv / "bin" / "uv").exists():
            (kept.venv / "bin" / "uv").symlink_to(uv.binary())
        (kept.venv / tools.digest).touch()

    def _run(
        self, name: str, commit: str, command: str, kept: "_Kept", env: dict[str, str], watch: Watch
    ) -> Path:
        for old in kept.project.glob("dist/*.whl"):
            old.unlink()
        with folders.scratch() as scratch:
            variables = uv.environment(scratch, scratch / "uv", self._catalog.for_uv(), None, env)
            variables |= {"VIRTUAL_ENV": str(kept.venv), "PATH": f"{kept.venv}/bin:{variables['PATH']}"}
            code, log = process.capture(
                ["sh", "-c", command],
                folder=kept.project,
                variables=with_libraries(variables, kept.venv / "bin" / "python"),
                watch=watch,
                limit=BUILD_LIMIT,
            )
        log = uv.secrets_in(variables).hide(public(f"$ {command}\n{log}"))
        if code:
            raise Trouble(f"The build command exited with {code} at {name} {commit[:10]}.", log)
        made = [
            wheel
            for wheel in kept.project.glob("dist/*.whl")
            if canonicalize_name(wheel.name.partition("-")[0]) == name
        ]
        if len(made) != 1:
            raise Trouble(
                f"The build command has to leave one wheel of {name} in dist/. At {commit[:10]} it left {len(made)}.",
                log,
            )
        return made[0]


def with_commits_named(lock: Lock, recipe: Recipe) -> Lock:
    """Return the lock with the commit that each of the recipe's wheels stands for."""
    if not recipe.commits:
        return lock
    named = (replace(dist, commit=recipe.commits.get(dist.name, "")) for dist in lock.distributions)
    return replace(lock, distributions=tuple(named))


@dataclass(frozen=True)
class _Kept:
    """A checkout and its venv, which stay at one path, with all that earlier builds left there."""

    folder: Path
    repository: str
    inside: str
    watch: Watch

    @property
    def project(self) -> Path:
        return self.folder / "source" / self.inside

    @property
    def venv(self) -> Path:
        return self.folder / "venv"

    def switch(self, commit: str) -> None:
        """Check out a commit. git rewrites only the files that differ, so the others keep their times."""
        source = self.folder / "source"
        source.mkdir(parents=True, exist_ok=True)
        os.utime(self.folder.parent.parent)
        (source / ".git" / "index.lock").unlink(missing_ok=True)  # A killed git leaves it.
        self._git("init", "--quiet", "--template=")
        self._git("config", "remote.origin.url", self.repository)
        if git.attempt("cat-file", "-e", commit, folder=source, watch=self.watch)[0]:
            refs = "+refs/heads/*:refs/remotes/origin/*", "+refs/remotes/*:refs/remotes/others/*", commit
            self._git("fetch", "--quiet", "--force", "--tags", "--update-shallow", "origin", *refs)
        self._git("checkout", "--quiet", "--force", "--detach", commit)
        if (source / ".gitmodules").exists():
            self._git("submodule", "sync", "--quiet", "--recursive")
            self._git("submodule", "update", "--quiet", "--init", "--force", "--recursive")

    def was_built_with(self, tools: Lock) -> bool:
        return (self.venv / tools.digest).exists()

    def clean(self) -> None:
        folders.remove(self.venv)
        self._git("clean", "-qxdff")
        self._git("submodule", "foreach", "--quiet", "--recursive", "git clean -qxdff")

    def _git(self, *arguments: str) -> None:
        git.run(*arguments, folder=self.folder / "source", watch=self.watch)
