"""Resolve an image name to a digest, and pull that image into the engine."""

from contextlib import suppress
from typing import Any

from orchestrator.catalog import registry
from orchestrator.catalog.references import Reference
from orchestrator.catalog.registry import ImageManifest, Repository
from orchestrator.envs.container.docker.building import inspect
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.events import Stage
from orchestrator.model.size import show_size
from orchestrator.system import engine
from orchestrator.system.watch import Watch


def identify(reference: Reference) -> ImageManifest:
    """Return the manifest that an image name refers to.

    As with `docker run`, a tag that the engine already has means the engine's image. The exception is a
    pulled `latest`, which is looked up again.
    """
    name = reference.digest or reference.tag or "latest"
    local = inspect(f"{reference.repository}{'@' if reference.digest else ':'}{name}")
    pulled = _pulled_as(local, reference) if local else None
    if local and (name != "latest" or not pulled):
        return ImageManifest(reference.digest or pulled or local["Id"])
    try:
        return Repository(reference).manifest(name)
    except (Trouble, Unmet) as error:
        if pulled:
            return ImageManifest(pulled)
        if not isinstance(error, Unmet | registry.Denied):
            # The engine may have a proxy, a certificate or an exemption from TLS that we lack.
            with suppress(Trouble), engine.connected() as api:
                login = registry.login(reference.registry)
                found = api.inspect_distribution(str(reference), login)  # type: ignore[no-untyped-call]
                return ImageManifest(found["Descriptor"]["digest"])
        raise


def present(reference: Reference, digest: str) -> str | None:
    """Return the engine's id for an image, if it has it. A locally built image has its id as its digest."""
    found = inspect(f"{reference.repository}@{digest}") or inspect(digest)
    return found["Id"] if found else None


def pull(reference: Reference, manifest: ImageManifest, watch: Watch) -> str:
    """Pull an image and return its id. Pulling by digest gets exactly that image and moves no tag."""
    watch.say(f"pulling {reference}", Stage.PULLING)
    sizes = {digest.partition(":")[2][:12]: size for digest, size in manifest.layers.items()}
    done: dict[str, int] = {}
    login = registry.login(reference.registry) or {}
    with engine.connected() as api:

        def events() -> Any:
            return api.pull(
                reference.repository, manifest.digest, stream=True, decode=True, auth_config=login
            )

        said = None
        for event in engine.follow(events, watch):
            if error := engine.error_in(event):
                raise Trouble(f"Pulling {reference} failed: {error}")
            layer, status, detail = (
                event.get("id", ""),
                event.get("status"),
                event.get("progressDetail") or {},
            )
            if status == "Downloading":
                sizes.setdefault(layer, detail.get("total", 0))
                done[layer] = detail.get("current", 0)
            elif status in ("Download complete", "Already exists"):
                done[layer] = sizes.get(layer, 0)
            if total := sum(sizes.values()):
                # In steps, as each is a line in a log that is not a terminal.
                percent = 100 * sum(done.values()) // total // 5 * 5
                if percent != said:
                    said = percent
                    if percent < 100:
                        watch.say(f"pulling {reference}, {percent}% of {show_size(total)}", Stage.PULLING)
                    else:
                        watch.say(f"unpacking {reference}")
    if found := present(reference, manifest.digest):
        return found
    raise Trouble(f"The engine pulled {reference}, but does not have it.")


def _pulled_as(image: dict[str, Any], reference: Reference) -> str | None:
    wanted = reference.repository.removeprefix("docker.io/").removeprefix("library/")
    names = (str(name).partition("@") for name in image.get("RepoDigests") or ())
    return next((digest for repository, _, digest in names if repository == wanted), None)
