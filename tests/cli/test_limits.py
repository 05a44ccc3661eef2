"""Hostile files are refused for what they are, well within a worker's caps on memory and time."""

import pytest

from hostile import CAPS, CASES


@pytest.mark.parametrize("case", CASES)
def test_a_hostile_file_is_refused_by_name(server, case):
    model, inputs, words = CASES[case]
    run = server.run(baseline=model, candidate=model, **({"inputs": inputs} if inputs else {}), **CAPS)
    assert run["state"] == "failed"
    assert words in run["summary"]
