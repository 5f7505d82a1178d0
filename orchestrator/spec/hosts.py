"""Read and validate the hosts file."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.model.errors import BadInput, at
from orchestrator.model.size import read_duration, read_size
from orchestrator.spec import tables
from orchestrator.spec.tables import SpecTable, Text, checked, one_or_more
from orchestrator.spec.text import read_text
from orchestrator.spec.values import engine_name


def _host(text: str) -> str:
    """Validate a host name. ssh would read a leading `-` as an option, and may pass the name to a shell."""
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
    """Parse a wall time into seconds. Refuse 30 and 30:00, which Slurm and PBS read differently."""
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
Lines = Annotated[list[Annotated[Text, AfterValidator(checked(_line))]], one_or_more(str)]
Directives = Annotated[list[Annotated[Text, AfterValidator(checked(_directive))]], one_or_more(str)]


class SiteTable(SpecTable):
    slots: int | None = Field(default=None, ge=1, le=1024)
    """Run this many probes at once on each worker. The default is one for each GPU."""
    cache: Annotated[Text, AfterValidator(checked(_folder))] | None = None
    """The workers keep downloads and environments in this folder."""
    disk_budget: Size | None = None
    """The cache may hold this much, such as 200GB."""
    engine: Annotated[Text, AfterValidator(checked(engine_name))] | None = None
    """Run images with docker or apptainer. By default, a worker uses the one that it has."""
    data: dict[Absolute, Absolute] = Field(default_factory=dict)
    """The workers' copy of each folder on this machine."""


class SshTable(SiteTable):
    host: Annotated[Text, AfterValidator(checked(_host))]
    """Connect to this host with the `ssh` on PATH."""
    python: Program | None = None
    """Run the worker on this Python, which must be 3.11 or newer. By default, firstbad looks for one."""
    setup: Lines = Field(default_factory=list)
    """The login shell runs these commands before the worker."""


class QueueTable(SiteTable):
    queue: Word | None = None
    """Submit to this partition or queue, instead of the site's default."""
    gpus: int = Field(default=0, ge=0, le=1024)
    """Request this many GPUs for each job."""
    max_jobs: int = Field(default=1, ge=1, le=1024)
    """Keep at most this many jobs in the queue, running or waiting."""
    cores: int | None = Field(default=None, ge=1)
    """Request this many cores for each job."""
    memory: Size | None = None
    """Request this much memory for each job, such as 64GB."""
    walltime: Walltime | None = None
    """Request this much time for each job, such as 4h or 04:00:00."""
    account: Word | None = None
    directives: Directives = Field(default_factory=list)
    """Pass these further options to sbatch or qsub."""
    setup: Lines = Field(default_factory=list)
    """Each job runs these commands before the worker."""
    python: Program | None = None
    """Run the worker on this Python, which must have the same firstbad. The default is the current one."""
    interface: Word | None = None
    """The nodes connect to this machine through this network interface, such as ib0."""
    offline: bool = False
    """Set this if the nodes cannot reach an index. This machine then resolves, and fills the shared cache."""


class DaskTable(SiteTable):
    address: Annotated[Text, AfterValidator(checked(_address))]
    """Connect to the scheduler that is already running at this address."""
    ca_file: Text | None = None
    cert: Text | None = None
    key: Text | None = None
    """TLS uses `ca_file`, `cert` and `key`, relative to this file. The defaults are your Dask settings."""
    insecure: bool = False
    """Allow tcp:// to another machine, though secrets and credentials then travel unencrypted."""


class HostsTable(SpecTable):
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
        ("ssh", [entry.host for entry in hosts.ssh]),
        ("dask", [entry.address for entry in hosts.dask]),
    ]:
        for number, name in enumerate(names):
            if name in names[:number]:
                raise BadInput(
                    f"{where}: {key}[{number}]: {name} is named twice. For more probes, raise `slots`."
                )

    schedulers = []
    for number, scheduler in enumerate(hosts.dask):
        with at(where, f"dask[{number}]"):
            schedulers.append(_secured(scheduler, path.parent))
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
