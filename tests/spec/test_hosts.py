import json
import re
from pathlib import Path

import jsonschema
import pytest

from orchestrator.model.errors import BadInput
from orchestrator.spec import tables
from orchestrator.spec.hosts import read_hosts

PAGE = Path(__file__).parents[2] / "docs/reference/hosts.md"


def read(folder, text, encoding="utf-8"):
    (folder / "hosts.toml").write_text(text, encoding=encoding)
    return read_hosts(folder / "hosts.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_forms_that_people_write_are_understood(tmp_path, encoding):
    text = """
        [ssh]
        host = "me@gpu-1.lab"
        python = 3.12
        setup = "module load cuda"
        data = { "/home/me/data/" = "/scratch/data" }
        [[slurm]]
        memory = "64G"
        walltime = "1h30m"
        directives = ["#SBATCH --constraint=a100"]
    """
    hosts = read(tmp_path, text.replace("\n", "\r\n"), encoding)
    (box,), (queue,) = hosts.ssh, hosts.slurm

    assert (box.host, box.python, box.setup) == ("me@gpu-1.lab", "python3.12", ["module load cuda"])
    assert box.data == {"/home/me/data": "/scratch/data"}
    assert (queue.memory, queue.walltime, queue.directives) == (64 * 10**9, 5400, ["--constraint=a100"])


@pytest.mark.parametrize(
    "name",
    ["-oProxyCommand=x", "me@-x", "-me@x", "a;b", "a b", "$(x)", "`x`", "a\nb", "a\n", "a%h", "", "ssh://a"],
)
def test_a_host_name_never_becomes_an_option_or_a_command(tmp_path, name):
    with pytest.raises(BadInput, match=r"hosts.toml: ssh\[0\].host: .* is not a host name"):
        read(tmp_path, f"[[ssh]]\nhost = {json.dumps(name)}")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "names no hosts"),
        ("[[shh]]", "Did you mean ssh"),
        ("[[ssh]]\nhots = 'a'", r"ssh\[0\].hots: .*Did you mean host"),
        ("[[ssh]]\nhost = 'a:2222'", "Give it as `Port`"),
        ("[[ssh]]\nhost = 'a'\n[[ssh]]\nhost = 'a'", "named twice"),
        ("[[ssh]]\nhost = 'a'\nslots = 0", r"ssh\[0\].slots"),
        ("[[ssh]]\nhost = 'a'\ncache = 'cache'", "must start with /"),
        ("[[ssh]]\nhost = 'a'\npython = 'python; x'", "is not the name or the path of a Python"),
        ('[[slurm]]\nqueue = "gpu\\n#SBATCH -A other"', "is not a plain name"),
        ('[[pbs]]\ndirectives = ["-V\\nreboot"]', "single line"),
        ("[[slurm]]\ndirectives = ['constraint=a100']", "is not an option"),
        ("[[slurm]]\nmemory = 64", "with its unit"),
        ("[[slurm]]\nwalltime = 240", "with its unit"),
        ("[[slurm]]\nwalltime = '30:00'", "with its unit"),
        ("[[dask]]\naddress = 'head:8786'", "tls://HOST:PORT"),
        ("[[dask]]\naddress = 'tcp://head:8786'", "travel unencrypted"),
        ("[[dask]]\naddress = 'tls://head:8786'\ncert = 'absent.pem'", "absent.pem does not exist"),
    ],
)
def test_a_mistake_is_named_with_its_key(tmp_path, text, complaint):
    with pytest.raises(BadInput, match=complaint):
        read(tmp_path, text)


def test_a_walltime_may_be_written_as_the_queue_writes_it(tmp_path):
    hosts = read(tmp_path, "[[slurm]]\nwalltime = '1-02:30:00'\n[[pbs]]\nwalltime = 04:00:00")
    assert (hosts.slurm[0].walltime, hosts.pbs[0].walltime) == (26.5 * 3600, 4 * 3600)


def test_the_examples_in_the_manual_are_read_and_fit_the_schema(firstbad, tmp_path):
    schema = firstbad("schema hosts").json
    examples = re.findall(r"```toml\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for name in ("ca.pem", "client.pem", "client-key.pem"):
        (tmp_path / name).touch()

    assert len(examples) >= 4
    for text in examples:
        read(tmp_path, text)
        jsonschema.validate(tables.parse(text, "example"), schema)
    for table in schema["$defs"].values():
        assert [key for key in table["properties"] if f"`{key}`" not in PAGE.read_text()] == []
