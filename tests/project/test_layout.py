"""The folders of the source tree keep to their order."""

import re

import pytest

from support import ROOT

CORE = """base tensor model formats einsum ops backends eval structure compare graph twin align explain locate
harm analysis fix references report setup inputs workload runs"""
ORDER = [f"core/{name}" for name in CORE.split()] + ["server", "cli"]


def folder_of(path):
    return next(folder for folder in ORDER if path.is_relative_to(ROOT / folder))


def sources(folder):
    return sorted((ROOT / folder).rglob("*.[ch]"))


def included_files(source):
    for name in re.findall(r'^\s*#\s*include "(.+)"', source.read_text(), re.MULTILINE):
        places = (source.parent / name, ROOT / "core" / name, ROOT / "server" / name, ROOT / name)
        yield from [place.resolve() for place in places if place.exists()][:1]


def test_every_folder_of_the_core_has_its_place():
    assert {path.name for path in (ROOT / "core").iterdir() if path.is_dir()} == set(CORE.split())


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_includes_only_those_above_it(folder):
    allowed = ORDER[: ORDER.index(folder) + 1]
    includes = [(source, header) for source in sources(folder) for header in included_files(source)]
    assert includes
    assert [f"{source} includes {header}" for source, header in includes if folder_of(header) not in allowed] == []


def test_the_core_has_no_http_and_no_sql():
    assert [path for path in sources("core") if re.search(r"<(microhttpd|sqlite3)\.h>", path.read_text())] == []
