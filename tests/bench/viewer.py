"""Time the viewer on a run of 100,000 rows: its first screen, graph and outline, a link to a late row, and scrolling.

Usage: python tests/bench/viewer.py [ROWS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from browser import chromium
from faulty import chain_pair
from service import Server

# Moves the list on each of 300 frames, and gives the times between them and how many showed a row not yet fetched.
SCROLL = """async (pixels) => {
    const list = document.querySelector(".lines"), gaps = [];
    let before = await new Promise(requestAnimationFrame), blank = 0;
    while (gaps.length < 300) {
        list.scrollTop += pixels;
        const now = await new Promise(requestAnimationFrame), { left, top, height } = list.getBoundingClientRect();
        blank += !document.elementFromPoint(left + 5, top + height - 5).closest("[data-row]");
        gaps.push(now - before);
        before = now;
    }
    return { gaps, blank };
}"""


def open_page(browser):
    """A page, and a function that gives the CPU seconds of its main thread, which other load does not inflate."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    return page, busy


def time_to_show(browser, address, selector):
    """The median of five loads, each with an empty cache."""
    times = []
    for _ in range(5):
        page, busy = open_page(browser)
        started = time.perf_counter()
        page.goto(address, wait_until="commit")
        page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
        times.append((time.perf_counter() - started, busy()))
        page.close()
    return "{:.2f} s, of which {:.2f} s of the page's CPU".format(*map(statistics.median, zip(*times, strict=True)))


def measure(browser, address, rows):
    late = rows * 9 // 10
    print("first screen:", time_to_show(browser, address, ".culprit"))
    for view, selector in ("rows", "[data-row]"), ("graph", ".scene .node"), ("outline", ".outline"):
        print(f"{view}:", time_to_show(browser, f"{address}?view={view}", selector))
    print(f"a link to row {late}:", time_to_show(browser, f"{address}?row={late}", f'[data-row="{late}"]'))
    page, busy = open_page(browser)
    page.goto(f"{address}?unfold=all")
    page.wait_for_selector("[data-row]")
    before = busy()
    result = page.evaluate(SCROLL, 60)
    gaps, cpu = sorted(result["gaps"]), (busy() - before) / 300 * 1000
    print(f"frames of 60 pixels: median {gaps[150]:.1f} ms, 99th percentile {gaps[296]:.1f} ms, {cpu:.1f} ms of CPU")
    print(f"frames with a row missing: {result['blank']} of 300")


def main(rows=100_000):
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        baseline, candidate = chain_pair(Path(folder), length=rows - 3, at=rows // 2, shape=(2, 8))
        run = server.get(server.submit(baseline=baseline, candidate=candidate), wait=280).json()
        assert (run["state"], run["row_count"]) == ("done", rows), run["summary"]
        with chromium() as browser:
            measure(browser, f"{server.url}/#/runs/{run['id']}", rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
