"""Put an issue's pieces of Python together as one script."""

import ast
import builtins
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from orchestrator.spec.issues.passages import PROMPT, Passage
from orchestrator.spec.well_known import WELL_KNOWN
from orchestrator.system.syntax import syntax_tree

ALIASES = {
    "jnp": "jax.numpy",
    "nn": "torch.nn",
    "np": "numpy",
    "nx": "networkx",
    "pa": "pyarrow",
    "pd": "pandas",
    "pl": "polars",
    "plt": "matplotlib.pyplot",
    "sns": "seaborn",
    "tf": "tensorflow",
    "xr": "xarray",
}
"""Imports that reporters take for granted."""

_MOST_LINES = 200
"""The longest statement that is sought among lines which are not all Python."""
_MOST_TRIES = 8
# A template may choose the language, whatever is typed into it.
_LANGUAGES = re.compile(r"|i?py[\w-]*|te?xt|plain\w*|console|shell|bash|sh|code")
_ASIDE = re.compile(
    r"(?i)work[- ]?around|(?:possible|proposed|suggested|potential|my|the) (?:fix|solution|patch)"
    r"|^\W*(?:fix|solution|expected)\b"
)
_GOES_ON = re.compile(r"\s|$|[)\]}#]|(?:else|elif|except|finally)\b")
_CONTINUED = re.compile(r"\s*\.\.\.:?(?: |$)")
_MAGIC = re.compile(r"^(?:%time(?:it)? +|[!%][%a-z].*)", re.MULTILINE)
_ONE_LINER = re.compile(r"""\bpython[\d.]* -c (["'])((?:(?!\1|__version__).)+)\1""")
_INLINE_IMPORT = re.compile(r"(?<!`)`((?:from [\w.]+ )?import [^`\n]+)`")
_ENTRY = re.compile(r"test|main$|repro")
_GIVEN = {*dir(builtins), "__file__"}


@dataclass(frozen=True)
class Script:
    code: str = ""
    modules: tuple[str, ...] = ()
    """What it imports from outside the standard library."""
    optional: frozenset[str] = frozenset()
    """Those of the modules that it imports inside a `try`."""
    aliases: tuple[tuple[str, str], ...] = ()
    """Each name that it gives to a module, with the module."""
    needs_pytest: bool = False


def script_of(passages: Sequence[Passage], packaged: Collection[str]) -> Script:
    """Return the code of the blocks, or else an import that a sentence quotes as code.

    `packaged` has the modules that the issue shows to be packages, which the code may use without importing.
    """
    script = _joined([piece for passage in passages for piece in _pieces(passage)], packaged)
    quoted = [found for passage in passages for found in _INLINE_IMPORT.findall("\n".join(passage.lines))]
    return script if script.code else _joined(quoted[:1], ())


def _joined(pieces: Sequence[str], packaged: Collection[str]) -> Script:
    """Join the pieces that need nothing but each other. If those only import, take the incomplete ones too."""
    trees = {piece: tree for piece in pieces if (tree := syntax_tree(piece))}
    taken: list[str] = []
    known: set[str] = set()
    imports: list[str] = []
    for is_strict in (True, False):
        for piece, tree in trees.items():
            bound, used = _names(tree)
            implied = _implied_imports(tree, used - bound - known, packaged)
            has_star = "*" in bound | known
            is_whole = has_star or not used - bound - known - _GIVEN - implied.keys()
            is_related = any(_modules(tree)) or implied or (used - bound) & known or "*" in known
            if is_related and (is_whole or not is_strict):
                taken.append(piece)
                known |= bound | implied.keys()
                imports += implied.values()
        whole = syntax_tree(code := "\n\n".join(filter(None, ["\n".join(imports), *taken])))
        only_imports = whole and all(isinstance(node, ast.Import | ast.ImportFrom) for node in whole.body)
        if not (is_strict and only_imports and len(taken) < len(trees)):
            break
        taken, known, imports = [], set(), []
    if not whole or not taken:
        return Script()
    modules = [module for module in _modules(whole) if module not in sys.stdlib_module_names]
    tried = (module for node in ast.walk(whole) if isinstance(node, ast.Try) for module in _modules(node))
    names = (name for node in ast.walk(whole) if isinstance(node, ast.Import) for name in node.names)
    aliases = tuple((name.asname, name.name) for name in names if name.asname)
    calls, needs_pytest = _entries(whole)
    code = "\n\n".join([code, *calls])
    return Script(f"{code}\n", tuple(dict.fromkeys(modules)), frozenset(tried), aliases, needs_pytest)


def _entries(tree: ast.Module) -> tuple[list[str], bool]:
    """Return a call of each test that the script only defines, and whether it takes pytest to call them."""
    used, calls = _names(tree)[1], []
    is_started = any(isinstance(node, ast.Attribute) and node.attr == "main" for node in ast.walk(tree))
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and _ENTRY.match(node.name) and node.name not in used:
            if not (node.args.args or node.decorator_list):
                calls.append(f"{node.name}()")
            elif node.name.startswith("test_") and (not node.decorator_list or "pytest" in used):
                return [], True
        elif isinstance(node, ast.ClassDef) and "Test" in node.name and node.name not in used:
            methods = (method.name for method in node.body if isinstance(method, ast.FunctionDef))
            if not is_started and any(method.startswith("test") for method in methods):
                return [], True
    return calls, False


def _pieces(passage: Passage) -> Iterator[str]:
    for found in _ONE_LINER.finditer("\n".join(passage.lines)):
        yield found[2]
    is_aside = _ASIDE.search(passage.heading) or _ASIDE.search(passage.lead)
    if is_aside or not _LANGUAGES.fullmatch(passage.language or ""):
        return
    if any(map(PROMPT.match, passage.text.split("\n"))):
        yield _typed(passage.text)
    elif passage.language is not None and (tree := syntax_tree(text := _MAGIC.sub("", passage.text))):
        yield from [text.strip("\n")] * any(map(_is_code, tree.body))
    else:
        yield from _runs([_MAGIC.sub("", line) for line in passage.lines])


def _typed(session: str) -> str:
    """Return what was typed at the prompts, up to the first traceback."""
    typed, _, traceback = session.partition("Traceback (most recent call last)")
    entries: list[str] = []
    is_open = False
    for line in typed.split("\n"):
        if prompt := PROMPT.match(line):
            entries.append(_MAGIC.sub("", line[prompt.end() :]))
        elif is_open and (more := _CONTINUED.match(line)):
            entries[-1] += f"\n{line[more.end() :]}"
            continue
        is_open = bool(prompt)
    # Some put the first prompt before every line.
    if not syntax_tree("\n".join(entries)):
        entries = list(filter(syntax_tree, entries))
    last = syntax_tree(entries[-1]) if entries and "__repr__" in traceback else None
    if last and len(last.body) == 1 and isinstance(last.body[0], ast.Expr):
        entries[-1] = f"repr({ast.unparse(last)})"
    return "\n".join(entry.rstrip() for entry in entries).strip("\n")


def _runs(lines: Sequence[str]) -> Iterator[str]:
    """Yield each run of statements among other lines, such as prose, commands and output."""
    run: list[str] = []
    at = 0
    while at < len(lines):
        if not lines[at].strip() or lines[at].lstrip().startswith("#"):
            statement = [lines[at].strip()]
            run += statement if run else []
        elif statement := _statement(lines[at : at + _MOST_LINES]):
            run += statement
        elif run:
            yield "\n".join(run).strip("\n")
            run = []
        at += len(statement) or 1
    if run:
        yield "\n".join(run).strip("\n")


def _statement(lines: Sequence[str]) -> list[str]:
    """Return the lines of the statement that these start with, moved to the margin, if it is one."""
    indent = lines[0][: -len(lines[0].lstrip())]
    if not re.match(r"\s*(?:import |from |@\w|.*[=(:])", lines[0]):
        return []
    lines = [line.removeprefix(indent) for line in lines]
    ends = (end for end in range(1, len(lines) + 1) if end == len(lines) or not _GOES_ON.match(lines[end]))
    is_open = re.search(r"""[(\[{:\\]|'''|\"\"\"|^@""", lines[0])
    for end in [*islice(ends, _MOST_TRIES if is_open else 1), 1]:
        if tree := syntax_tree("\n".join(lines[:end])):
            # "Linux (x86_64)" and "OS: Linux" are Python too.
            is_code = all(map(_is_code, tree.body)) and not re.match(r"(?!print)[\w.]+ +\(.*\)$", lines[0])
            return lines[:end] if is_code else []
    return []


def _is_code(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr):
        value = node.value
        while isinstance(value, ast.Attribute | ast.BinOp | ast.Compare):
            value = value.value if isinstance(value, ast.Attribute) else value.left
        return isinstance(value, ast.Call | ast.Subscript)
    return node.value is not None if isinstance(node, ast.AnnAssign) else not isinstance(node, ast.Return)


def _names(tree: ast.AST) -> tuple[set[str], set[str]]:
    """Return the names that are bound anywhere in it, and those that are read."""
    bound: set[str] = set()
    used: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (used if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "arg" if isinstance(node, ast.arg) else "name", None), str):
            bound.add(name)
    return bound, used


def _implied_imports(tree: ast.AST, undefined: set[str], packaged: Collection[str]) -> dict[str, str]:
    owners = (node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    names = sorted(undefined.intersection(owner.id for owner in owners if isinstance(owner, ast.Name)))
    return {
        name: f"import {ALIASES[name]} as {name}" if name in ALIASES else f"import {name}"
        for name in names
        if name in ALIASES or name in WELL_KNOWN or name in packaged or name in sys.stdlib_module_names
    }


def _modules(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            paths = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            paths = [f"{node.module}.{node.names[0].name}"]
        else:
            continue
        yield from (path.removeprefix("google.").partition(".")[0] for path in paths)
