"""A probe's checks are kept beside its log."""

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.store.store import Store
from tests.rigs.probing import SCRIPT, errors, run_in


def test_checks_are_kept_and_merged_also_from_a_command_that_replaces_the_python_path(
    firstbad, index, tmp_path
):
    firstbad.write("suite.py", SCRIPT)
    commands = {"tests": "PYTHONPATH=. python -I suite.py || exit 1", "plain": "python -c pass"}
    cases = (f"[[case]]\nname = '{name}'\ncommand = '{command}'\n" for name, command in commands.items())
    firstbad.write("matrix.toml", "".join(cases))
    ids = {cell["case"]: cell["probe"] for cell in firstbad.json("run matrix.toml", code=1)["cells"]}

    with Store() as store, Store(tmp_path / "merged") as merged:
        merged.merge(store)
        checks = merged.checks(ids["tests"])
        assert checks == store.checks(ids["tests"]) and merged.checks(ids["plain"]) is None
        assert run_in(checks) == {"Sums.test_fine"}
        assert errors(checks) == {"Sums.test_custom": "ValueError: False"}

        (file,) = merged.folder.glob(f"logs/{ids['tests']}.checks.*")
        file.write_bytes(file.read_bytes()[:40])
        with pytest.raises(BadInput, match="damaged"):
            merged.checks(ids["tests"])
