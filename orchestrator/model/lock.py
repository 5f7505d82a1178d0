"""Locks: what a cell resolves to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from orchestrator.model.addresses import public, without_query
from orchestrator.model.case import Build
from orchestrator.model.errors import Trouble
from orchestrator.model.machine import Image
from orchestrator.model.plain import digest
from orchestrator.model.versions import same_version

_ASKED_ABOUT = ("torch", "transformers", "deepspeed")


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    kind: Literal["wheel", "sdist", "git", "project"]
    url: str
    """Without credentials. For the user's own files it is `snapshot:DIGEST/PATH`."""
    hash: str
    """The file's SHA-256, a commit, or a snapshot's digest. Empty if the index gives none."""
    filename: str = ""
    size: int | None = None
    build: str = ""
    """For a source build, this holds all that the result depends on, such as torch and the compiler."""
    commit: str = ""
    """For the wheel of a commit, that commit's `git+` address."""

    @property
    def identity(self) -> tuple[str, ...]:
        return self.name, self.version, self.hash or self.url, self.build


@dataclass(frozen=True)
class Move:
    """One difference between two locks. `None` means that a package is absent."""

    name: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        return f"{self.name} {self.before or 'absent'} -> {self.after or 'absent'}"


@dataclass(frozen=True)
class Lock:
    python: str
    platform: str
    distributions: tuple[Distribution, ...]
    python_build: str = ""
    image: Image | None = None
    cuda: str | None = None
    """The torch wheel's build, such as `cu128` or `cpu`."""
    as_of: datetime | None = None
    builds: dict[str, Build] = field(default_factory=dict)
    overridden: tuple[str, ...] = ()
    """The packages whose axis value was forced past a declared bound."""
    other_wheels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The other files of a release that fit too, but were not chosen."""
    undated: tuple[str, ...] = ()
    """`as_of` could not be applied to these packages, because their index gives no upload times."""
    tools: tuple[str, ...] = ()
    """Constraints on the tools of every source build."""
    build_settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For a package that is built, what the user's project tells uv about that."""

    @cached_property
    def digest(self) -> str:
        image = self.image and (self.image.digest or self.image.reference)
        files = sorted(dist.identity for dist in self.distributions)
        return digest(self.python, self.python_build, self.platform, image, files)

    @cached_property
    def versions(self) -> dict[str, str]:
        """Return every distribution that a probe can import, the image's own included."""
        inside = self.image.contents if self.image else {}
        return inside | {dist.name: dist.version for dist in self.distributions}

    @property
    def asked_about(self) -> dict[str, str]:
        """Return the versions that people ask about first."""
        found = {"python": self.python, **({"image": self.image.reference} if self.image else {})}
        found |= {name: self.versions[name] for name in _ASKED_ABOUT if name in self.versions}
        if self.cuda and "+" not in found.get("torch", "+"):
            found["torch"] += f" ({self.cuda})"
        return found

    @property
    def is_unseen(self) -> bool:
        return self.image is not None and not self.image.digest

    def without_tokens(self) -> "Lock":
        """Return the lock as it is stored. An index may sign a file's address with a token in its query."""
        return replace(
            self,
            distributions=tuple(replace(dist, url=without_query(dist.url)) for dist in self.distributions),
            builds={
                name: replace(build, source=build.source and public(build.source))
                for name, build in self.builds.items()
            },
        )

    def get(self, name: str) -> Distribution | None:
        return next((dist for dist in self.distributions if dist.name == name), None)

    def check(self, installed: Mapping[str, str], where: str) -> None:
        """Raise Trouble unless these are its versions."""
        for dist in self.distributions:
            version = installed.get(dist.name, "")
            # A build may add a local part, as deepspeed does, and only a build knows a checkout's version.
            expected = version if dist.kind in ("git", "project") else dist.version
            if not version or not any(
                same_version(spelling, expected) for spelling in (version, version.partition("+")[0])
            ):
                raise Trouble(
                    f"The lock has {dist.name} {dist.version}, but {where} has {version or 'none'}."
                )


def unseen(image: str) -> Lock:
    """Return a stand-in for an image that has not been inspected, to ask a host what that would download."""
    return Lock("", "", (), image=Image(image, ""))


def moves(before: Lock, after: Lock) -> tuple[Move, ...]:
    """Return all that differs between two locks. Two files of one version are told apart by name and hash."""
    found = []
    for name, old, new in [
        ("python", before.python, after.python),
        ("cuda", _cuda(before), _cuda(after)),
        ("image", *_images(before.image, after.image)),
    ]:
        if old != new:
            found.append(Move(name, old, new))
    if before.image and after.image:
        # Two images differ in hundreds of things, and people read the first few.
        found += _move("torch", before, after)
        earlier, later = _libraries(before), _libraries(after)
        names = [name for name in earlier | later if earlier.get(name) != later.get(name)]
        found += [Move(name, earlier.get(name), later.get(name)) for name in names]
    for name in sorted(before.versions.keys() | after.versions.keys()):
        found += _move(name, before, after)
    return tuple(dict.fromkeys(found))


def _move(name: str, before: Lock, after: Lock) -> list[Move]:
    old, new = before.versions.get(name), after.versions.get(name)
    first, second = before.get(name), after.get(name)
    if old != new:
        return [Move(name, old, new)]
    if first and second and (first.hash or first.url) != (second.hash or second.url):
        return [Move(name, _file(first), _file(second))]
    return []


def _libraries(lock: Lock) -> dict[str, str]:
    """Beside a torch wheel, `cuda` is that wheel's build, so the image's toolkit needs a name of its own."""
    assert lock.image
    return ({"CUDA toolkit": lock.image.cuda} if lock.cuda and lock.image.cuda else {}) | lock.image.libraries


def _cuda(lock: Lock) -> str | None:
    return lock.cuda or (lock.image.cuda if lock.image else None)


def _images(before: Image | None, after: Image | None) -> tuple[str | None, str | None]:
    if before and after and before.reference == after.reference:
        return before.digest, after.digest
    return before.reference if before else None, after.reference if after else None


def _file(dist: Distribution) -> str:
    return f"{dist.version} ({' '.join(filter(None, [dist.filename, dist.hash[:8]]))})"
