"""Stand in for a program that would take a probe out of its environment, such as `uv run` or the host's pip.

This is a separate script, which runs on the probe's own Python from 3.7 up. Its arguments are the path of
firstbad's uv, the name of the program that it stands in for, and that program's arguments.
"""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from typing import NoReturn

RUNNERS = ("uv", "poetry", "pdm", "pipenv", "hatch", "rye")
"""Each of these has a `run` command, which uses an environment of the tool's own."""
ENVIRONMENT_MAKERS = ("tox", "nox")
INSTALLERS = ("pip", "pip3")
REFUSAL = "refusal"
"""A refusal is written to this file beside the script, since the command may go on and hide the exit code."""

_WITHOUT_OWN_ENVIRONMENTS = ("--current-env", "current-env", "--no-venv", "none", "--version")
_READ_ONLY = ("list", "freeze", "show", "check")
_WITH_VALUE = frozenset(
    """
    -C -P -f -i -p -w --allow-insecure-host --cache-dir --color --config-file --config-setting
    --config-settings-package --default-index --directory --env-file --exclude-newer --exclude-newer-package
    --extra --extra-index-url --find-links --fork-strategy --group --index --index-strategy --index-url
    --keyring-provider --link-mode --no-binary-package --no-build-isolation-package --no-build-package
    --no-editable-package --no-extra --no-group --no-sources-package --only-group --package --prerelease
    --prerelease-package --project --python --python-platform --python-preference --refresh-package
    --reinstall-package --resolution --upgrade-group --upgrade-package --with --with-editable
    --with-requirements
    """.split()
)
_HERE = os.path.dirname(os.path.abspath(__file__))


def split_options(words: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Return the values of a runner's leading options, and the words that follow them."""
    options: dict[str, list[str]] = {}
    rest = list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        name, sign, value = rest.pop(0).partition("=")
        if name == "--":
            break
        if name[1] != "-" and name[:2] in _WITH_VALUE and name[2:]:
            name, value = name[:2], name[2:] + sign + value
        elif name in _WITH_VALUE and not sign and rest:
            value = rest.pop(0)
        options.setdefault(name, []).append(value)
    return options, rest


def split_run(words: list[str]) -> tuple[dict[str, list[str]], list[str]] | None:
    """Return the options and the command of a runner's `run`, or None for its other commands."""
    before, rest = split_options(words)
    if rest[:1] != ["run"]:
        return None
    after, command = split_options(rest[1:])
    return {**before, **after}, command


def is_script(options: dict[str, list[str]], command: list[str]) -> bool:
    return bool(options.keys() & {"-s", "--script"}) or command[0].endswith(".py") or command[0] == "-"


def refuse(reason: str) -> NoReturn:
    with open(os.path.join(_HERE, REFUSAL), "w", encoding="utf-8") as file:
        file.write(reason)
    sys.stderr.write(f"firstbad: {reason}\n")
    sys.exit(127)


def become(program: str, arguments: list[str]) -> NoReturn:
    # Python ignores this signal, and a program inherits that.
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [program, *arguments])


def become_real(name: str, arguments: list[str], otherwise: str = "") -> NoReturn:
    path = os.pathsep.join(folder for folder in os.get_exec_path() if folder != _HERE)
    program = shutil.which(name, path=path) or shutil.which(otherwise)
    become(program or refuse(not_installed(name)), arguments)


def not_installed(name: str) -> str:
    return f"{name} is not in the environment. Add the package that provides it, as in `--with {name}`."


def load_variables(path: str) -> None:
    if not os.path.exists(path):
        refuse(f"{path} is not in the working folder, as git ignores it. Pass it with --data.")
    with open(path, encoding="utf-8-sig") as file:
        for word in shlex.split(file.read(), comments=True):
            name, sign, value = word.partition("=")
            if sign:
                os.environ.setdefault(name, value)


def run(runner: str, options: dict[str, list[str]], command: list[str]) -> NoReturn:
    """Do what `uv run` would, in the environment that is there already."""
    for folder in options.get("--directory", []) + (options.get("-C", []) if runner == "poetry" else []):
        os.chdir(folder)
    for path in reversed(options.get("--env-file", [])):
        load_variables(path)
    if options.keys() & {"-m", "--module"}:
        become(sys.executable, ["-m", *command])
    if is_script(options, command):
        become(sys.executable, command)
    program = shutil.which(command[0])
    is_ours = program and os.path.dirname(program) in (_HERE, os.path.dirname(sys.executable))
    # The other runners have tasks, and the usual name for one is also that of the system's `test`.
    if runner not in ("uv", "poetry") and not is_ours and command[0] != "python":
        refuse(
            f"`{runner} run {command[0]}` needs {runner}'s own environment. Write the command that it runs."
        )
    become(program or refuse(not_installed(command[0])), command[1:])


def pip(uv: str, arguments: list[str]) -> NoReturn:
    """Have uv answer for the environment. A probe may only look, and the user's own shell may also install."""
    verb = next((word for word in arguments if not word.startswith("-")), "")
    if not verb:
        sys.stdout.write(f"pip is played by `uv pip` here, for {sys.executable}\n")
        sys.exit(0)
    if verb not in _READ_ONLY and os.environ.get("FIRSTBAD_AGENT"):
        refuse(
            f"The command runs `pip {verb}`, and a probe has to run on the packages of its lock. "
            "Leave that out, and name what it needs with --with or -r."
        )
    rest = [word for word in arguments[arguments.index(verb) + 1 :] if word not in ("-y", "--yes")]
    become(uv, ["pip", verb, f"--python={sys.executable}", *rest])


def main(uv: str, name: str, *words: str) -> None:
    arguments = list(words)
    if name in INSTALLERS:
        pip(uv, arguments)
    if name in ENVIRONMENT_MAKERS:
        if not any(word.rpartition("=")[2] in _WITHOUT_OWN_ENVIRONMENTS for word in arguments):
            refuse(makes_environments(name))
        become_real(name, arguments)
    if name not in RUNNERS:
        refuse(not_installed(name))
    found = split_run(arguments)
    if found and found[1]:
        run(name, *found)
    if split_options(arguments)[1][:1] in (["sync"], ["install"]):
        sys.stderr.write(f"firstbad has made the environment, so {name} has nothing to install.\n")
        return
    become_real(name, arguments, uv if name == "uv" else "")


def makes_environments(name: str) -> str:
    return (
        f"{name} runs the tests outside the probe, in environments of its own. "
        "Write the command that it runs, such as `pytest`, and name what that needs with --with."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
