"""The long forms of the daemon's trials. Run them with -s to see their figures."""

import pytest

from service import Server
from trials import kill_trial, load_trial, schema_trial, team_trial


def test_200_kills(tmp_path):
    print(kill_trial(tmp_path, kills=200))


def test_200_clients_for_five_minutes(tmp_path):
    figures = load_trial(tmp_path, clients=200, seconds=300)
    print(figures)
    for samples in zip(*figures["megabytes_and_descriptors"]["each_tenth"], strict=True):
        assert max(samples[5:]) < 1.25 * max(samples[:5])


def test_a_team_for_ten_minutes(tmp_path):
    figures = team_trial(tmp_path, seconds=600, rows=40_000)
    print(figures)
    assert figures["read_ms"]["p99"] < 100 and figures["peak_megabytes"] < 300
    assert max(figures["megabytes"][5:]) < 1.25 * max(figures["megabytes"][:5]) + 10
    assert all(runs >= 10 and wait < 60 for runs, wait in figures["runs_and_longest_wait"].values())


def test_an_einsum_does_not_wait_for_ever(tmp_path):
    with Server(tmp_path) as server:
        server.start_endless()
        assert "disturbed" in server.run(kind="einsum", equation="ab,bc->ac", shape=4)["warnings"][-1]


@pytest.mark.parametrize("aimed", [True, False])
def test_schemathesis_at_length(tmp_path, aimed):
    with Server(tmp_path, "--time-limit", 2, "--memory-limit", "256M") as server:
        spare = ["--exclude-method", "DELETE", "--phases", "fuzzing"] if aimed else []
        print(schema_trial(server, tmp_path, "--max-examples", "40", *spare, aimed=aimed))
