"""What the campaign and the soak share: awaiting the checker's word, and the command around them."""

import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.faults import checker
from tests.faults.checker import Finding

# A condition's or a schedule's slowest timer is a minute.
PATIENCE = 90


class Failed(Exception):
    """Holds the findings."""


def listed(counts):
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def expect_alive(service):
    findings = [Finding("crashed", line) for line in service.noise()]
    if service.has_ended():
        findings.insert(0, Finding("crashed", f"it exited with {service.process.returncode}"))
    if findings:
        raise Failed(findings)


def catch_up(service, folders):
    """Until all that was delivered is accounted for."""
    deadline = time.monotonic() + PATIENCE
    while findings := checker.check(service.home, folders):
        expect_alive(service)
        # A file that is on the move can look destroyed, so only time tells.
        may_clear = all(finding.kind in ("lost", "misplaced", "destroyed") for finding in findings)
        if time.monotonic() > deadline or not may_clear:
            raise Failed(findings)
        time.sleep(1)
    expect_alive(service)


def main(name, kind, parser):
    """`kind(home, options)` has `run`, which raises Failed, `summary` and `close`. Returns the exit status."""
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a new one")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    home = Path(tempfile.mkdtemp(prefix=f"filecue-{name}-")).resolve()
    print(f"seed {options.seed}, in {home}", flush=True)
    findings = []
    with closing(kind(home, options)) as trial:
        try:
            trial.run()
        except Failed as failure:
            (findings,) = failure.args
        print(trial.summary())
    for finding in findings[:50]:
        print(f"{finding.kind}: {finding.detail}")
    if findings:
        print(f"FAILED: {listed(Counter(finding.kind for finding in findings))}; see {home}")
        return 1
    shutil.rmtree(home)
    print(f"PASSED: none {', none '.join(checker.KINDS)}")
    return 0
