def test_names_the_first_bad_version(firstbad, lib):
    done = firstbad.json("bisect repro.py --package lib --good 1.0 --bad 1.7 --jobs 1")
    assert (done["result"], done["last_good"], done["first_bad"]) == ("found", "1.4", "1.5")
