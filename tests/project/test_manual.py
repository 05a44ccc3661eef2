"""The tutorial runs as written, and the manual's links lead somewhere."""

import os
import re
import subprocess
from xml.etree import ElementTree

from support import BINARY, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def wording(text):
    """Without the figures, which vary with the training, and without line breaks."""
    return " ".join(re.sub(r"\d+(\.\d+)?", "0", text).split())


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BINARY.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("LOCKSTEP_BIN", str(BINARY))
    names, printed = {}, ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S):
        if language == "python":
            exec(block, names)
        elif language == "sh":
            done = subprocess.run(["bash", "-ec", block], capture_output=True, text=True)
            assert done.returncode == int("# fails" in block), done.stdout + done.stderr
            printed = done.stdout
        else:
            for line in block.splitlines():
                assert wording(line) in wording(printed)
    names["test_int8"]()
    junit = ElementTree.parse("junit.xml")
    assert junit.findall(".//testcase") and not junit.findall(".//failure")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
