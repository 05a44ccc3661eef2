import pytest

import digits


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    return digits.write_family(tmp_path_factory.mktemp("trained") / "digits")
