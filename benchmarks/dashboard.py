"""How long the dashboard's views take to show their data in Chromium, and what it costs to refresh them.

There are three installations, all idle: 1,000 runs on four triggers, 1,000,000 runs on the same four (see `record`),
and 1,000 runs with 1,000 triggers, each of which knows ten files.

- Opening is timed from the start of the navigation, signed in, to the first frame with the view's data. It includes
  fetching the page's own files. The page must then hold what the view is for.
- A refresh is asked for as when the tab comes back into view, and timed to the frame after it is drawn. Its cost is
  the CPU time of the service and of the page's main thread, and the bytes received. The views but the overview fetch
  the list of triggers only once in ten seconds, which is counted for opening them and not for a refresh.

Each figure is a median, of five openings or ten refreshes. A row shows the worst view, and all are listed on standard
error. The browser has no GPU, and shares the machine with the service.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, Error, Page, sync_playwright

from benchmarks import peers, record
from benchmarks.recorder import recording
from benchmarks.report import DELAY, Quantity, Row, Target, Unmeasured
from benchmarks.rounds import Samples
from benchmarks.service import Service, filecue
from benchmarks.workspace import Tree, Workspace
from tests.support import chromium

OPENING, REFRESH, SERVICE_CPU, PAGE_CPU = (Quantity(" ms", 1000) for _ in range(4))
RECEIVED = Quantity(" kB", 1e-3)
_FIGURES = {
    OPENING: ("opening", Target(1)),
    REFRESH: ("a refresh", Target(0.2)),
    SERVICE_CPU: ("the service's CPU for a refresh", None),
    PAGE_CPU: ("the page's CPU for a refresh", None),
    RECEIVED: ("received for a refresh", None),
}
# Each view's address, and what it must show.
_VIEWS = {
    "overview": ("", "table.triggers tbody tr"),
    "trigger": ("triggers/orders", "table.runs tbody tr"),
    "runs": ("runs", "table.runs tbody tr"),
    "run": ("runs/{old}", "table.files tbody tr"),
    "explain a path": ("explain?path={scratch}/orders/daily.csv", "table.runs tbody tr"),
    "explain a name": ("explain?path=daily.csv", "table.runs tbody tr"),
    "actions": ("actions", "table.actions tbody tr"),
}
# The page sets its title just before it draws a view's data.
_CLOCK = """
window.drawn = () => new Promise((resolve) => {
  const observer = new MutationObserver((changes) => {
    if (!document.title.includes("·") || !changes.some((change) => change.target.nodeName === "TITLE")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() / 1000)));
  });
  observer.observe(document, { childList: true, subtree: true });
});
window.opened = drawn();
window.refreshed = async () => {
  const [began, end] = [performance.now() / 1000, drawn()];
  performance.clearResourceTimings();
  document.dispatchEvent(new Event("visibilitychange"));
  const seconds = (await end) - began;
  return [seconds, performance.getEntriesByType("resource").reduce((sum, each) => sum + each.transferSize, 0)];
};
"""


def run(workspace: Workspace) -> Iterator[Row]:
    share, rounds = (20, 1) if workspace.quick else (1, 5)
    for runs, triggers in ((1000, 4), (1_000_000 // share, 4), (1000, 1000 // share)):
        work = f"Dashboard, {runs:,} runs and {triggers:,} triggers"
        try:
            peers.program("chromium", "chromium")
            with workspace.scratch() as scratch, sync_playwright() as playwright:
                views = _measure(chromium.launch(playwright), scratch, runs, triggers, rounds)
        except (Unmeasured, Error) as reason:
            yield Row(work, DELAY, Unmeasured(f"Chromium: {str(reason).splitlines()[0]}"), None, None, Target(1))
            continue
        print(f"{work}: {'; '.join(what for what, _ in _FIGURES.values())}", file=sys.stderr)
        for name, samples in views.items():
            print(*(f"{each.show(median(samples[each])):>9}" for each in _FIGURES), name, file=sys.stderr)
        for quantity, (what, target) in _FIGURES.items():
            worst, name = max((median(samples[quantity]), name) for name, samples in views.items())
            yield Row(f"{work}: {what} ({name})", quantity, worst, None, None, target)


def _measure(browser: Browser, scratch: Path, runs: int, triggers: int, rounds: int) -> dict[str, Samples]:
    with recording(scratch) as recorder:
        more, (old, *_) = record.make(scratch, recorder, runs)
        if others := triggers - 4:
            tree = Tree(scratch / "others", 10 * others, others)
            tree.build()
            for number in range(others):
                more += f'[triggers.t{number}]\npath = "{tree.folder(number)}"\njob = "none"\nexisting = "ignore"\n'
        with filecue(scratch, scratch / "in", recorder, more=more) as service:
            process = service.process
            process.wait_until(lambda: process.output().count("pass_ended") >= 4 + triggers, "the first passes")
            page = browser.new_page(base_url=f"http://127.0.0.1:{service.port}")
            page.add_init_script(_CLOCK)
            token = (scratch / "filecue.db-work/api-token").read_text().strip()
            for path in ("session", *["triggers/orders/scan"] * 50):
                page.request.post(f"/api/v1/{path}", headers={"Authorization": f"Bearer {token}"})
            return {
                name: _view(page, service, address.format(old=old, scratch=scratch), data, rounds)
                for name, (address, data) in _VIEWS.items()
            }


def _view(page: Page, service: Service, address: str, data: str, rounds: int) -> Samples:
    samples: Samples = {quantity: [] for quantity in _FIGURES}
    for _ in range(rounds):
        page.goto("about:blank")
        page.goto(f"/#/{address}", wait_until="commit")
        samples[OPENING].append(page.wait_for_function("window.opened").json_value())
        if not page.locator(data).count():
            raise Unmeasured(f"#/{address} shows no {data}")
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")

    def page_cpu() -> float:
        return next(
            each["value"] for each in tools.send("Performance.getMetrics")["metrics"] if each["name"] == "ThreadTime"
        )

    for _ in range(2 * rounds):
        page_before, service_before = page_cpu(), service.process.cpu()
        seconds, received = page.evaluate("refreshed()")
        samples[SERVICE_CPU].append(service.process.cpu() - service_before)
        samples[PAGE_CPU].append(page_cpu() - page_before)
        samples[REFRESH].append(seconds)
        samples[RECEIVED].append(received)
    tools.detach()
    return samples
