import pytest

import einsums


@pytest.mark.parametrize("first", range(0, 2000, 250))
def test_two_thousand_equations_agree_with_numpy(tmp_path, first):
    seeds = range(first, first + 250)
    einsums.check_operator(tmp_path, seeds)
    for seed in seeds:
        einsums.check_run_and_export(tmp_path, seed)
