OLD = '''
def outer():
    """Old words."""
    return Box().value

class Box:
    @property
    def value(self):
        return 1

    @value.setter
    def value(self, new):
        pass

def unused():
    return 1
'''
NEW = (
    OLD.replace("Old words", "New words").replace("return 1", "return fail()") + "from lib.new import fail\n"
)


def test_only_functions_on_the_stack_whose_code_differs_are_shown(firstbad, index):
    index.add("lib", "1", OLD)
    index.add("lib", "2", NEW, files={"lib/new.py": "def fail():\n    raise KeyError\n"})
    firstbad.write("repro.py", "import lib\nlib.outer()\n")

    getter, added = firstbad.json("bisect repro.py -p lib --good 1 --bad 2")["changes"]
    assert (getter["function"], added["function"], added["path"]) == ("Box.value", "fail", "lib/new.py")
    assert getter["diff"].endswith("def value(self):\n-        return 1\n+        return fail()")
