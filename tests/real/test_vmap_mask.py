import pytest

pytestmark = [pytest.mark.real, pytest.mark.timeout(1200)]


def test_finds_the_transformers_release_and_then_reuses_every_probe(firstbad):
    command = "bisect --case vmap_mask --jobs 1 --no-fix"
    done = firstbad.json(command)
    assert (done["last_good"], done["first_bad"], done["culprit"]) == ("4.54.0", "4.54.1", "transformers")
    environments = {probe["cell"]["transformers"] for probe in done["probes"]}
    assert len(environments) == 4
    assert "GPT2Model.forward" in [change["function"] for change in done["changes"]]

    again = firstbad.json(command)
    assert (again["first_bad"], again.searched) == ("4.54.1", [])
