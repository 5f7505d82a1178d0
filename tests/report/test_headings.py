from orchestrator.report.grid import headings


def test_paths_and_git_addresses_are_shortened_while_they_stay_distinct():
    values = [
        "1.0",
        "/src/lib",
        "git+ssh://git@example.org/a/one.git",
        "git+https://example.org/a/b@v2#egg=b",
    ]
    twins = ["/old/lib", "/new/lib"]

    assert headings("lib", values) == ("1.0", "lib", "one", "@v2")
    assert headings("lib", [f"git+https://example.org/a@{'f' * 40}", *twins]) == ("@ffffffffff", *twins)
