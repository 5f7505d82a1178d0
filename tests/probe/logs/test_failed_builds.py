import textwrap

import pytest

from orchestrator.probe.logs.builds import failed_build

RAISED = 'Traceback (most recent call last):\n  File "<string>", line 14, in <module>\n'


def report(printed, package="Py_Lib==1.0"):
    return (
        f"error: Failed to build `{package}`\n  cause: The build backend returned an error\n"
        "  cause: Call to `backend.build_wheel` failed (exit status: 1)\n\n"
        f"         [stdout]\n         running build\n\n         [stderr]\n{textwrap.indent(printed, ' ' * 9)}\n\n"
        "hint: Build failures usually indicate a problem with the package\n"
    )


@pytest.mark.parametrize(
    ("printed", "root"),
    [
        (f"{RAISED}AttributeError: sources", "AttributeError: sources"),
        (
            "src/a.c:33:10: fatal error: a.h: No such file\nsrc/b.c:1:1: error: b\nerror: command 'gcc' failed",
            "a.c: fatal error: a.h: No such file",
        ),
        (f"lib/a.pyx:3:5: Invalid type\n{RAISED}CompileError: lib/a.pyx", "a.pyx: Invalid type"),
        (
            "  warnings.warn(msg)\nerror in lib setup command: bad option.",
            "error in lib setup command: bad option",
        ),
        ("This package has a new name.\nSee its page.", "This package has a new name"),
    ],
)
def test_the_root_error_of_a_build_is_found(printed, root):
    build = failed_build(report(printed))
    assert (build.name, build.version, build.error.text) == ("py-lib", "1.0", root)


def test_a_project_has_no_version_and_a_conflict_among_tools_is_no_failed_build():
    assert failed_build(report("error: no", "mine @ file:///src")).version is None
    assert (
        failed_build("error: Failed to build `lib==1.0`\n  cause: No solution found when resolving") is None
    )
