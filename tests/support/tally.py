"""Print one closing line for the JUnit files that tests/run left in the given build folders."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case):
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def tally(folders):
    counts = Counter()
    for folder in map(Path, folders):
        for path in (folder / "pytest.xml", folder / "meson-logs" / "testlog.junit.xml"):
            if path.exists():
                counts.update(map(outcome, ElementTree.parse(path).iter("testcase")))
    return counts


if __name__ == "__main__":
    counts = tally(sys.argv[1:])
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
