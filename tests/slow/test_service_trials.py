"""The long forms of the daemon's trials. Run them with -s to see their figures."""

import pytest

from service import Server
from trials import kill_trial, load_trial, schema_trial


def test_200_kills(tmp_path):
    print(kill_trial(tmp_path, kills=200))


def test_200_clients_for_five_minutes(tmp_path):
    figures = load_trial(tmp_path, clients=200, seconds=300)
    print(figures)
    for samples in zip(*figures["megabytes_and_descriptors"]["each_tenth"], strict=True):
        assert max(samples[5:]) < 1.25 * max(samples[:5])


@pytest.mark.parametrize("aimed", [True, False])
def test_schemathesis_at_length(tmp_path, aimed):
    with Server(tmp_path, "--time-limit", 2, "--memory-limit", "256M") as server:
        spare = ["--exclude-method", "DELETE", "--phases", "fuzzing"] if aimed else []
        print(schema_trial(server, tmp_path, "--max-examples", "40", *spare, aimed=aimed))
