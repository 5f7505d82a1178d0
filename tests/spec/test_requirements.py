from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.model.errors import BadInput
from orchestrator.spec.requirements import Requirements, package_name, read_requirements, requirement

GIT = "git+https://example.org/team/lib"


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("PyTorch", "torch"),
        ("pytorch=2.10", "torch==2.10"),
        ("pytorch-lightning", "pytorch-lightning"),
        (" Huggingface_Hub[cli] == v4.57.1 ", "huggingface-hub[cli]==4.57.1"),
        ("numpy >=v1.2, <2", "numpy<2,>=1.2"),
        ("torch==2.1.0+cu121", "torch==2.1.0+cu121"),
        ("six=1; python_version<='3.9'", 'six==1; python_version <= "3.9"'),
        (f"{GIT}@v1", f"{GIT}@v1"),
        (f"My_Lib@{GIT}@v1", f"my-lib @ {GIT}@v1"),
        (f"-e {GIT}@v1#egg=Lib&subdirectory=py", f"lib @ {GIT}@v1#subdirectory=py"),
        ("https://example.org/A_b-1-py3-none-any.whl", "a-b @ https://example.org/A_b-1-py3-none-any.whl"),
    ],
)
def test_a_requirement_is_cleaned(typed, clean, tmp_path):
    assert requirement(typed, tmp_path) == clean


@pytest.mark.parametrize(
    ("typed", "rest"),
    [
        (".", ""),
        ("-e .", ""),
        (".[test, Docs]", "[docs,test]"),
        ("./my pké", "/my pké"),
        ('--editable="./my pké"', "/my pké"),
        ("x.whl", "/x.whl"),
        ("pkg[a] @ {uri}/my%20pk%C3%A9", "/my pké[a]"),
        ("{base}/x.whl[a]", "/x.whl[a]"),
    ],
)
def test_a_path_becomes_absolute(typed, rest, tmp_path):
    (tmp_path / "my pké").mkdir()
    (tmp_path / "x.whl").touch()
    assert requirement(typed.format(base=tmp_path, uri=tmp_path.as_uri()), tmp_path) == f"{tmp_path}{rest}"


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "-e",
        "--pre",
        "numpy 1.2",
        "numpy=1.2=py310",
        "numpy; echo",
        "numpy\n--pre",
        "./missing",
        ". ; python_version < '3.9'",
        "git+ssh://-x/repo",
        f"lib @ {GIT}@--force",
        "lib @ ftp://example.org/lib.zip",
    ],
)
def test_anything_else_is_refused(typed, tmp_path):
    with pytest.raises(BadInput):
        requirement(typed, tmp_path)


def test_names_are_canonical_and_checked():
    assert [package_name(name) for name in (" PyTorch", "Ruamel.YAML")] == ["torch", "ruamel-yaml"]
    for name in ("-r", "a b", "torch==2", ""):
        with pytest.raises(BadInput, match="not a package name"):
            package_name(name)


def test_a_file_is_read_with_all_that_it_includes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "more").mkdir()
    (tmp_path / "more/dev.txt").write_text("pytest\n-r ../main.txt\n--constraint=limits.txt\n-e .[test]\n")
    (tmp_path / "more/limits.txt").write_text("numpy<2\n")
    (tmp_path / "main.txt").write_text(
        "# pinned\n--index-url https://me:s3cret@example.org/simple?token=abc\n"
        "Flask==2.2.2 \\\n    --hash=sha256:ab \\\n    --hash=sha256:cd\n    # via app\n"
        "six ; os_name == 'nt'  # old\n-r more/dev.txt\nlib --config-settings a=b\n"
    )
    assert read_requirements(Path("main.txt")) == Requirements(
        requirements=("flask==2.2.2", 'six; os_name == "nt"', "pytest", f"{tmp_path}[test]", "lib"),
        constraints=("numpy<2",),
        ignored=("--config-settings a=b",),
    )


def test_words_outside_fences_are_not_packages(tmp_path):
    (tmp_path / "r.md").write_text("Mine:\n```text\nflask\n```\nThanks\n")
    assert read_requirements(tmp_path / "r.md") == Requirements(("flask",), ignored=("Mine:", "Thanks"))


def test_a_bad_line_is_named_without_its_password(tmp_path):
    (tmp_path / "r.txt").write_text("a \\\n ==1\n\nb c https://me:s3cret@example.org/x\n")
    with pytest.raises(BadInput, match="r.txt, line 4: 'b c https://example.org/x' is not a requirement"):
        read_requirements(tmp_path / "r.txt")


PIECES = [*"a.=<;@[]/ #&~\0\n", "-e ", "-r ", "==v1", GIT, "file:", "://", "egg=", ".whl", "os_name=='x'"]
TYPED = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=6).map("".join)


@settings(max_examples=150, deadline=None)
@given(TYPED)
def test_cleaning_is_stable_and_never_makes_an_option(typed):
    base = Path(__file__).parent
    try:
        clean = requirement(typed, base)
    except BadInput:
        return
    assert not clean.startswith("-")
    assert requirement(clean, base) == clean


@settings(max_examples=50, deadline=None)
@given(st.lists(TYPED, max_size=3))
def test_any_file_gives_requirements_or_names_itself(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "any-requirements.txt"
    path.write_text("\n".join(lines))
    try:
        found = read_requirements(path)
    except BadInput as error:
        assert str(path) in str(error)
    else:
        assert not any(line.startswith("-") for line in found.requirements)
