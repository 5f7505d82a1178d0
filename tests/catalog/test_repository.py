import pytest

from orchestrator.catalog.git import repository_in, tag_of


@pytest.mark.parametrize(
    ("links", "repository"),
    [
        ("Project-URL: Source Code, https://github.com/org/lib/", "https://github.com/org/lib"),
        ("Project-URL: Tracker, https://github.com/org/lib/issues", "https://github.com/org/lib"),
        ("Home-page: https://github.com/org/lib.git", "https://github.com/org/lib"),
        ("Project-URL: source, https://github.com/org/all/tree/main/lib", "https://github.com/org/all"),
        ("Home-page: https://gitlab.com/org/team/lib/-/issues", "https://gitlab.com/org/team/lib"),
        ("Project-URL: Repository, https://git.example.org/lib", "https://git.example.org/lib"),
        (
            "Home-page: https://github.com/org/site\nProject-URL: Source, https://github.com/org/lib",
            "https://github.com/org/lib",
        ),
        ("Project-URL: Thanks, https://github.com/sponsors/org\nHome-page: https://example.org", None),
        ("Project-URL: Source, see the docs", None),
    ],
)
def test_the_repository_comes_from_the_links_in_the_metadata(links, repository):
    assert repository_in(f"Name: lib\n{links}\n") == repository


@pytest.mark.parametrize(
    "tag",
    ["1.2.0", "v1.2", "V1.2.0", "release-1.2", "REL_1_2_0", "my_lib3-1.2.0", "my-lib3==1.2.0", "py-1.2.0"],
)
def test_a_tag_is_found_among_those_of_other_releases_and_packages(tag):
    others = ["v1.2.0rc1", "v1.2.1", "11.2.0", "0.1.2", "rs-1.2.0", "my-lib3-extra==1.2.0", "latest"]
    assert tag_of("my-lib3", "1.2.0", [*others, tag]) == tag
    assert tag_of("my-lib3", "1.2.0", others) is None


def test_in_a_monorepo_the_tag_that_names_the_package_wins():
    assert tag_of("lib-core", "1.2", ["v1.2", "lib-core@1.2"]) == "lib-core@1.2"
    assert tag_of("lib-core", "1.2", ["v1.2", "libs/core/v1.2"], "libs/core") == "libs/core/v1.2"
