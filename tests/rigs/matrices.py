"""Small matrices, written and run in one step."""

import json


def run_scripts(firstbad, scripts, spec="", options="", code=None):
    """Run each script as a case. A pair is the `[tool.firstbad]` table and the source."""
    for name, script in scripts.items():
        table, source = script if isinstance(script, tuple) else ("", script)
        header = "".join(
            f"# {line}\n" for line in ["/// script", "[tool.firstbad]", *table.splitlines(), "///"]
        )
        firstbad.write(f"{name}.py", header + source)
    firstbad.write("matrix.toml", f"cases = {json.dumps([f'{name}.py' for name in scripts])}\n{spec}")
    return firstbad.json("run matrix.toml", options, code=code)


def by_cell(done, field="outcome"):
    """Keyed by the case, if there are several, and the cell's values, with spaces between."""
    cells = done["cells"]
    several = len({cell["case"] for cell in cells}) > 1
    return {
        " ".join([cell["case"]] * (several or not cell["cell"]) + [*cell["cell"].values()]): cell[field]
        for cell in cells
    }


def shown(firstbad, done, position=0):
    """All that is stored about the probe of a cell: its lock, its log and so on."""
    return firstbad.json(f"show {done['cells'][position]['probe']}").json
