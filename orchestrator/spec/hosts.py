"""The hosts file."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.model.errors import BadInput
from orchestrator.model.size import read_duration, read_size
from orchestrator.spec import tables
from orchestrator.spec.tables import Table, Text, at, checked
from orchestrator.spec.text import read_text


def _host(text: str) -> str:
    """ssh would read a leading `-` as an option, and puts the name into the shell line of a ProxyCommand."""
    if re.fullmatch(r"(\w[\w.@-]*@)?\w[\w.-]*:\d+", text, re.ASCII):
        raise BadInput(f"{text!r} has a port. Give it as `Port` in your ssh config.")
    if not re.fullmatch(r"(\w[\w.@-]*@)?(\w[\w.-]*|[\dA-Fa-f]*:[\dA-Fa-f:.]+)", text, re.ASCII):
        raise BadInput(
            f"{text!r} is not a host name. Write gpu1 or me@gpu1, and put options in your ssh config."
        )
    return text


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w@][\w.,:@+=/-]*", text, re.ASCII):
        raise BadInput(f"{text!r} is not a plain name.")
    return text


def _line(text: str) -> str:
    if not text.strip() or len(text.strip().splitlines()) > 1:
        raise BadInput("Each one must be a single line, and not empty.")
    return text.strip()


def _directive(text: str) -> str:
    option = re.sub(r"^#(SBATCH|PBS)\s+", "", _line(text))
    if not option.startswith("-"):
        raise BadInput(f"{text!r} is not an option of sbatch or qsub, such as --constraint=a100.")
    return option


def _folder(text: str) -> str:
    if not _line(text).startswith(("/", "~", "$")):
        raise BadInput(f"{text!r} must start with /, ~ or a $VARIABLE.")
    return text.strip()


def _absolute(text: str) -> str:
    if not text.startswith("/"):
        raise BadInput(f"{text!r} must start with /.")
    return str(PurePosixPath(text))


def _program(text: str) -> str:
    if not re.fullmatch(r"[\w~/][\w./+@ -]*", text):
        raise BadInput(f"{text!r} is not the name or the path of a Python.")
    return f"python{text}" if re.fullmatch(r"3\.\d+", text) else text


def _address(text: str) -> str:
    if not re.fullmatch(r"(tcp|tls)://([\w.-]+|\[[\dA-Fa-f:]+\]):\d{1,5}", text, re.ASCII):
        raise BadInput("Write it as tls://HOST:PORT or tcp://HOST:PORT.")
    return text


def _walltime(value: object) -> float:
    """Slurm reads 30 and 30:00 as minutes, and PBS reads 30 as seconds, so neither is guessed at."""
    if clock := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,4}):([0-5]\d):([0-5]\d)", text := str(value).strip()):
        text = "{}d{}h{}m{}s".format(*clock.groups("0"))
    elif not text[-1:].isalpha():
        raise BadInput(
            f"{text!r} could mean several things. Give it with its unit, as in 4h, or as 04:00:00."
        )
    return read_duration(text)


Walltime = Annotated[float, BeforeValidator(checked(_walltime), json_schema_input_type=str)]
Word = Annotated[Text, AfterValidator(checked(_word))]
Absolute = Annotated[Text, AfterValidator(checked(_absolute))]
Program = Annotated[Text, AfterValidator(checked(_program))]
Size = Annotated[
    int, BeforeValidator(checked(lambda value: read_size(str(value), "It")), json_schema_input_type=str)
]
Lines = Annotated[
    list[Annotated[Text, AfterValidator(checked(_line))]],
    BeforeValidator(tables.as_list, json_schema_input_type=list[str] | str),
]
Directives = Annotated[
    list[Annotated[Text, AfterValidator(checked(_directive))]],
    BeforeValidator(tables.as_list, json_schema_input_type=list[str] | str),
]


class SiteTable(Table):
    slots: int | None = Field(default=None, ge=1, le=1024)
    """Probes at once on each worker. By default, one for each GPU."""
    cache: Annotated[Text, AfterValidator(checked(_folder))] | None = None
    """Where the workers keep downloads and environments."""
    disk_budget: Size | None = None
    """How much the cache may hold, such as 200GB."""
    data: dict[Absolute, Absolute] = Field(default_factory=dict)
    """Where the workers have their copy of a folder of this machine."""


class SshTable(SiteTable):
    host: Annotated[Text, AfterValidator(checked(_host))]
    """As the `ssh` on PATH knows it."""
    python: Program | None = None
    """The Python, 3.11 or newer, that the worker runs on. By default one is looked for."""
    setup: Lines = Field(default_factory=list)
    """Commands that the login shell runs before the worker."""


class QueueTable(SiteTable):
    queue: Word | None = None
    """The partition or queue. By default, the site's."""
    gpus: int = Field(default=0, ge=0, le=1024)
    """For each job."""
    max_jobs: int = Field(default=1, ge=1, le=1024)
    """Jobs in the queue at once, running or waiting."""
    cores: int | None = Field(default=None, ge=1)
    """For each job."""
    memory: Size | None = None
    """For each job, such as 64GB."""
    walltime: Walltime | None = None
    """For each job, such as 4h or 04:00:00."""
    account: Word | None = None
    directives: Directives = Field(default_factory=list)
    """More options for sbatch or qsub."""
    setup: Lines = Field(default_factory=list)
    """Commands that each job runs before the worker."""
    python: Program | None = None
    """A Python on the nodes that has this same firstbad. By default, the one that runs the command."""
    interface: Word | None = None
    """The network interface of this machine that the nodes connect to, such as ib0."""
    offline: bool = False
    """The nodes cannot reach an index, so this machine resolves, and downloads into the shared cache."""


class DaskTable(SiteTable):
    address: Annotated[Text, AfterValidator(checked(_address))]
    """Of a scheduler that is already running."""
    ca_file: Text | None = None
    cert: Text | None = None
    key: Text | None = None
    """These three are for TLS, relative to this file. By default, those of your Dask configuration."""
    insecure: bool = False
    """Allow tcp:// to another machine, though secrets and credentials then travel unencrypted."""


class HostsTable(Table):
    ssh: Annotated[list[SshTable], BeforeValidator(tables.as_list)] = Field(default_factory=list)
    slurm: Annotated[list[QueueTable], BeforeValidator(tables.as_list)] = Field(default_factory=list)
    pbs: Annotated[list[QueueTable], BeforeValidator(tables.as_list)] = Field(default_factory=list)
    dask: Annotated[list[DaskTable], BeforeValidator(tables.as_list)] = Field(default_factory=list)


def read_hosts(path: Path) -> HostsTable:
    where = str(path)
    hosts = tables.read_table(HostsTable, read_text(path, tables.MAX_SPEC_BYTES), where)
    if not (hosts.ssh or hosts.slurm or hosts.pbs or hosts.dask):
        raise BadInput(f"{where} names no hosts. Add [[ssh]], [[slurm]], [[pbs]] or [[dask]].")
    for key, names in [
        ("ssh", [one.host for one in hosts.ssh]),
        ("dask", [one.address for one in hosts.dask]),
    ]:
        for number, name in enumerate(names):
            if name in names[:number]:
                raise BadInput(
                    f"{where}: {key}[{number}]: {name} is named twice. For more probes, raise `slots`."
                )

    schedulers = []
    for number, one in enumerate(hosts.dask):
        with at(where, f"dask[{number}]"):
            schedulers.append(_secured(one, path.parent))
    return hosts.model_copy(update={"dask": schedulers})


def _secured(scheduler: DaskTable, folder: Path) -> DaskTable:
    address = urlsplit(scheduler.address)
    given = {key: getattr(scheduler, key) for key in ("ca_file", "cert", "key")}
    files = {key: (folder / Path(name).expanduser()).absolute() for key, name in given.items() if name}
    if address.scheme == "tcp" and files:
        raise BadInput("Certificates need an address that starts with tls://.")
    if (
        address.scheme == "tcp"
        and address.hostname not in ("localhost", "127.0.0.1", "::1")
        and not scheduler.insecure
    ):
        raise BadInput(
            "Over tcp://, secrets and index credentials travel unencrypted. "
            "Use tls:// or a tunnel to localhost, or set `insecure = true`."
        )
    for key, file in files.items():
        if not file.is_file():
            raise BadInput(f"{key}: {file} does not exist.")
    return scheduler.model_copy(update={key: str(file) for key, file in files.items()})
