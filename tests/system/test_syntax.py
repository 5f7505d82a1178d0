import ast
import gc

import pytest

from orchestrator.system.syntax import syntax_tree


def test_a_long_file_is_parsed_while_other_code_parses_too():
    def parse_meanwhile(phase, info):
        """Stand for another thread, which gets its turn during a garbage collection."""
        ast.literal_eval("'3.11'")

    gc.callbacks.append(parse_meanwhile)
    try:
        tree = syntax_tree("def f(x):\n    return [g(x) + 1]\n" * 2000)
    finally:
        gc.callbacks.remove(parse_meanwhile)
    assert len(tree.body) == 2000
    assert gc.isenabled()


@pytest.mark.parametrize("source", ["print 'old'", b"x = 1\0", "x = " + "-" * 100_000 + "1"], ids=range(3))
def test_a_file_that_cannot_be_parsed_has_no_tree(source):
    assert syntax_tree(source) is None
    assert gc.isenabled()
