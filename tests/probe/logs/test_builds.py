import pytest

from orchestrator.probe.logs.root import root_failure

LOG = """\
Traceback (most recent call last):
  File "/env/site-packages/torch/utils/cpp_extension.py", line 20, in _run_ninja_build
    subprocess.run(
subprocess.CalledProcessError: Command '['ninja', '-v']' returned non-zero exit status 1.

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "/env/site-packages/torch/utils/cpp_extension.py", line 21, in _run_ninja_build
    raise RuntimeError(message) from e
RuntimeError: Error building extension 'ops'{}
"""
OUTPUT = ": [1/2] c++ -std=c++17 -c main.cpp\nFAILED: main.o\n/env/a.h:16:2: error: {}\nninja: build stopped."


@pytest.mark.parametrize(
    ("output", "ending"),
    [
        (OUTPUT.format("GCC 9 is needed"), ": GCC 9 is needed"),
        (OUTPUT.format("no member named 'type'"), ": no member named 'type'"),
        ("", ""),
    ],
)
def test_a_failed_build_is_known_by_the_compilers_first_error(output, ending):
    assert root_failure(LOG.format(output)).text == f"RuntimeError: Error building extension 'ops'{ending}"
