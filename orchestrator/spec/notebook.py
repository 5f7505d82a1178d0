"""Read a Jupyter notebook: its cells as a plain script, what it installs, and what it printed.

No kernel runs it, as IPython and its dependencies would then be among the versions under test.
"""

import ast
import io
import re
import tokenize
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from orchestrator.model.case import Case
from orchestrator.model.errors import BadInput, at
from orchestrator.model.requirement import merged
from orchestrator.spec.requirements import (
    INCLUDE,
    INDEX_OPTION,
    PIP,
    install_arguments,
    local_target,
    read_requirements,
    requirement,
)
from orchestrator.spec.text import exists, read_text
from orchestrator.system.syntax import syntax_tree

SUFFIX = ".ipynb"

_MAGIC = re.compile(
    r"(?P<indent>\s*)(?:(?P<target>[\w., ]+= *)?(?:!+|%(?P<name>[a-zA-Z]\w*))(?P<rest>.*)"
    r"|(?P<bare>pip3? \w.*)|\?+[\w.]+|[\w.]+\?+\s*)",
    re.DOTALL,
)
_TIMERS = ("time", "timeit", "prun", "capture")
_SHELL = ("pip", "conda", "mamba", "uv", "sx", "system", "ls", "cat", "cp", "mv", "rm", "mkdir", "rmdir")
_FOR_THE_EYE = re.compile(
    r"matplotlib|config|(?:re)?load_ext|autoreload|aimport|autosave|xmode|pdb|precision|pwd|whos?|pinfo2?|history"
    r"|watermark|tensorboard|tensorflow_version|html|HTML|javascript|js|markdown|latex|svg"
)
_INSTALLS = re.compile(rf"(?:sudo )?(?:apt(?:-get)?|yum|dnf|brew|conda|(?:micro)?mamba) |{PIP.pattern}")
_OPENING = """\
import os as _os
_os.environ.setdefault("MPLBACKEND", "Agg")
"""
_DEFINITIONS = {
    "display": """
def display(*values, **options):
    for value in values:
        if value is not None:
            print(repr(value))
""",
    "_expanded": r"""
def _expanded(text):
    import re, sys
    names = dict(globals(), **sys._getframe(1).f_locals)
    def value(found):
        try:
            return str(eval(found.group(1) or found.group(2), names))
        except Exception:
            return found.group(0)
    return re.sub(r"(?<![${])\{([^{}]+)\}|\$([A-Za-z_]\w*)", value, text)
""",
    "_shell": """
def _shell(command, capture=False):
    import shutil, subprocess, sys
    done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE if capture else None, text=True)
    # As in Jupyter, a failed command is passed over, unless its program is one of those under test.
    program = command.split()[0] if command.strip() else ""
    if program.startswith("python") or (shutil.which(program) or "").startswith(sys.prefix + "/bin/"):
        done.check_returncode()
    return done.stdout.splitlines() if capture else None
""",
    "_await": """
def _await(cell, loop=__import__("asyncio").new_event_loop()):
    import ast
    loop.run_until_complete(eval(compile(cell, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), globals()))
""",
}

_Text = Annotated[
    str, BeforeValidator(lambda text: "".join(map(str, text)) if isinstance(text, list) else text)
]


class _Part(BaseModel, defer_build=True):
    """A part of a notebook's JSON."""


class _Output(_Part):
    text: _Text = ""


class _CellMetadata(_Part):
    tags: list[str] = Field(default_factory=list)


class _Cell(_Part):
    cell_type: str
    source: _Text = ""
    metadata: _CellMetadata = Field(default_factory=_CellMetadata)
    outputs: list[_Output] = Field(default_factory=list)


class _Metadata(_Part):
    language_info: dict[str, Any] = Field(default_factory=dict)
    kernelspec: dict[str, Any] = Field(default_factory=dict)


class _Document(_Part):
    cells: list[_Cell]
    metadata: _Metadata = Field(default_factory=_Metadata)


@dataclass
class Notebook:
    folder: Path
    script: str = ""
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    index_options: list[tuple[str, Path]] = field(default_factory=list)
    started: list[str] = field(default_factory=list)
    has_moved: bool = False
    """Whether a cell has changed the working folder, so that a path no longer starts at the notebook."""

    def completing(self, case: Case) -> Case:
        """Return the case with what the cells install and the scripts that they start. Its own header wins."""
        return replace(
            case,
            requirements=merged(self.requirements, case.requirements),
            constraints=self.constraints,
            files=tuple(dict.fromkeys([*case.files, *self.started])),
            index_options=tuple(self.index_options),
        )

    def translate(self, source: str) -> str:
        """Return a cell as Python, and keep what it installs."""
        first, _, body = source.lstrip("\n").partition("\n")
        if magic := re.match(r"\s*%%(\w+)(.*)", first):
            return self._cell_magic(magic[1], magic[2].split(), body)
        done, lines = "", iter(source.split("\n"))
        for line in lines:
            if _MAGIC.fullmatch(line) and _ends_a_statement(done):
                while line.endswith("\\"):
                    line = f"{line[:-1]} {next(lines, '').strip()}"
                if found := _MAGIC.fullmatch(line):
                    line = found["indent"] + (found["target"] or "") + self._line_magic(found)
            done += f"{line}\n"
        return done

    def _cell_magic(self, name: str, words: list[str], body: str) -> str:
        if name in _TIMERS:
            return self.translate(body)
        if name in ("bash", "sh") or (name == "script" and words[:1] in (["bash"], ["sh"])):
            lines = map(self._without_installs, body.replace("\\\n", " ").split("\n"))
            return f"__import__('subprocess').run(['bash', '-c', {chr(10).join(lines)!r}], check=True);\n"
        if name in ("writefile", "file") and words:
            mode = "a" if words[0] in ("-a", "--append") else "w"
            return (
                f"with open({words[-1]!r}, {mode!r}, encoding='utf-8') as _file:\n    _file.write({body!r})\n"
            )
        if _FOR_THE_EYE.fullmatch(name):
            return ""
        raise BadInput(f"%%{name} needs IPython. Write it as plain Python, or tag the cell `skip-execution`.")

    def _line_magic(self, found: re.Match[str]) -> str:
        name, rest = found["name"], (found["rest"] or found["bare"] or "").strip()
        if name in _TIMERS:
            return re.sub(r"^(?:-[nrp] ?\d+ +|-[a-z] +)*", "", rest)
        if name in _SHELL or (rest and not name):
            command = self._without_installs(rest if name in (None, "sx", "system") else f"{name} {rest}")
            if not command.strip(":&|; "):
                return "[]" if found["target"] else "pass"
            return f"_shell({_expanding(command)}{', True' if found['target'] else ''})"
        if name == "cd":
            self.has_moved = True
            return f"_os.chdir(_os.path.expanduser({_expanding(rest.removeprefix('-q ').strip(chr(34) + chr(39)))}))"
        if name in ("env", "set_env") and (pair := re.fullmatch(r"(\w+)[= ] *(.*)", rest)):
            return f"_os.environ[{pair[1]!r}] = {_expanding(pair[2])}"
        if name == "run" and re.fullmatch(r"\S+\.py", rest):
            return f"globals().update(__import__('runpy').run_path({rest!r}, run_name='__main__'))"
        if not name or name == "env" or _FOR_THE_EYE.fullmatch(name):
            return "None" if found["target"] else "pass"
        raise BadInput(f"%{name} needs IPython. Write it as plain Python, or tag the cell `skip-execution`.")

    def _without_installs(self, line: str) -> str:
        """Take out the commands that would change the probe's environment or the host."""
        parts = re.split(r"""((?:&&|\|\||;)(?=(?:[^"']|"[^"]*"|'[^']*')*$))""", line)
        for place, command in enumerate(map(str.strip, parts)):
            command = re.sub(r"^(?:\w+=\S* +)+", "", command)
            self.has_moved |= command.startswith("cd ")
            for word in install_arguments(command) or ():
                self._install(word)
            parts[place] = ":" if _INSTALLS.match(command) else parts[place]
        scripts = re.findall(r"(?<!\S)(?:\./)?((?:\w[\w-]*/)*[\w-]+\.(?:py|sh))(?!\S)", line)
        self.started += [name for name in scripts if exists(self.folder / name)]
        return "".join(parts)

    def _install(self, word: str) -> None:
        include = INCLUDE.fullmatch(re.sub(r"^-[qU]+(?=r )", "-", word))
        if re.search(r"[${]", word) or (self.has_moved and (include or local_target(word))):
            raise BadInput(
                f"What `pip install {word}` means is only known as it runs. Name the packages there."
            )
        if include:
            listed = read_requirements(self.folder / include["file"])
            is_constraint = include["flag"] in ("-c", "--constraint")
            self.requirements = merged(self.requirements, () if is_constraint else listed.requirements)
            self.constraints += (*listed.constraints, *(listed.requirements if is_constraint else ()))
            self.index_options += listed.options
        elif INDEX_OPTION.match(word):
            self.index_options.append((word, self.folder))
        elif not word.startswith("-"):
            self.requirements = merged(self.requirements, [requirement(word, self.folder)])


def read_notebook(path: Path) -> Notebook:
    notebook, cells = Notebook(path.resolve().parent), []
    document = _document(read_text(path), f"{path}: ")
    language = document.metadata.kernelspec.get("language") or document.metadata.language_info.get("name")
    if not str(language or "python").lower().startswith("python"):
        raise BadInput(f"{path} is a notebook in {language}. To run it, put its command after `--`.")
    for number, cell in enumerate(document.cells, 1):
        if cell.cell_type != "code" or "skip-execution" in cell.metadata.tags:
            continue
        with at(f"{path}, cell {number}"):
            code = _as_run(notebook.translate(cell.source.replace("\r\n", "\n")))
        if "raises-exception" in cell.metadata.tags:
            code = f"try:\n    exec({code!r})\nexcept Exception as _error:\n    print(repr(_error))\n"
        cells += [f"\n# Cell {number}\n{code}"] if code.strip() else []
    if not cells:
        raise BadInput(f"{path} has no code to run.")
    future = re.compile(r"(?m)^from __future__ import [\w, ]+\n")
    body = "".join(cells)
    used = (code for name, code in _DEFINITIONS.items() if re.search(rf"\b{name}\b", body))
    notebook.script = "".join([*future.findall(body), _OPENING, *used, future.sub("", body)])
    if re.search(r"(?m)^(?:from|import) IPython\b", body):
        notebook.requirements = merged(["ipython"], notebook.requirements)
    return notebook


def script_name(name: str) -> str:
    """Return the name of the file that a probe runs for a case's script."""
    return f"{name}.py" if name.endswith(SUFFIX) else name


def python_source(path: Path) -> bytes:
    return read_notebook(path).script.encode() if path.suffix == SUFFIX else path.read_bytes()


def is_notebook(text: str) -> bool:
    return text.lstrip().startswith("{") and '"cell_type"' in text


def printed_by(text: str) -> str:
    """Return the `pip install` lines and the output of each cell, fenced, and the kernel's Python."""
    document = _document(text)
    blocks = [f"Python {version}"] if (version := document.metadata.language_info.get("version")) else []
    for cell in (cell for cell in document.cells if cell.cell_type == "code"):
        lines = (line.strip() for line in cell.source.replace("\\\n", " ").split("\n"))
        blocks += [line for line in lines if install_arguments(line.lstrip("!% "))]
        blocks.append("".join(output.text for output in cell.outputs))
    return "".join(f"```\n{block}\n```\n" for block in blocks)


def _document(text: str, where: str = "") -> _Document:
    try:
        return _Document.model_validate_json(text)
    except ValidationError as error:
        problem = " ".join([*map(str, error.errors()[0]["loc"]), error.errors()[0]["msg"]])
        raise BadInput(
            f"{where}This is not a whole notebook of format 4 ({problem}). Save it again in Jupyter."
        ) from None


def _expanding(text: str) -> str:
    return f"_expanded({text!r})" if re.search(r"[${]", text) else repr(text)


def _ends_a_statement(code: str) -> bool:
    """Return whether the next line lies outside any string or bracket."""
    with suppress(tokenize.TokenError, SyntaxError):
        return bool(list(tokenize.generate_tokens(io.StringIO(code).readline)))
    return False


def _as_run(code: str) -> str:
    """Do as a kernel does: allow `await` outside a function, and show the value that a cell ends with."""
    if not (tree := syntax_tree(code)) or not tree.body:
        return code
    if _awaits(tree):
        return f"_await({code!r})\n"
    last = tree.body[-1]
    lines = code.encode().splitlines(keepends=True)
    start = len(b"".join(lines[: last.lineno - 1])) + last.col_offset
    end = len(b"".join(lines[: (last.end_lineno or 1) - 1])) + (last.end_col_offset or 0)
    before, value, after = (
        code.encode()[part].decode() for part in (slice(start), slice(start, end), slice(end, None))
    )
    is_shown = isinstance(last, ast.Expr) and not re.match(r"(?:print|display|_shell)\(", value)
    return f"{before}display({value}){after}" if is_shown and not after.lstrip().startswith(";") else code


def _awaits(node: ast.AST) -> bool:
    if isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith) or getattr(node, "is_async", False):
        return True
    return not isinstance(node, ast.AsyncFunctionDef) and any(map(_awaits, ast.iter_child_nodes(node)))
