"""Choose the container engine of a host."""

import os

from orchestrator.envs.cache import Cache
from orchestrator.envs.container.apptainer import Apptainer, is_installed
from orchestrator.envs.container.docker.engine import Docker
from orchestrator.envs.container.engine import Engine, EngineInfo
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.spec.values import chosen_engine


def choose(cache: Cache, named: str | None, *, gpus: bool) -> tuple[Engine, EngineInfo]:
    """Return the engine that is named, or else one that works here. Raise Unmet if there is none.

    Docker is preferred, unless the host has GPUs that only Apptainer can pass on.
    """
    docker, apptainer = Docker(cache), Apptainer(cache)
    if named := named or chosen_engine(os.environ):
        engine: Engine = docker if named == "docker" else apptainer
        return engine, engine.describe()
    try:
        info = docker.describe()
    except (Unmet, Trouble) as error:
        if not is_installed():
            raise Unmet(
                f"{error} Apptainer would do too, and needs no root, but it is not on PATH."
            ) from None
        return apptainer, apptainer.describe()
    if gpus and info.gpu_problem and is_installed():
        try:
            return apptainer, apptainer.describe()
        except Unmet:
            pass
    return docker, info
