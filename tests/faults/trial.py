"""What the campaign and the soak share: awaiting the checker's word, and the command around them."""

import json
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
from tests.faults.findings import KINDS, MAY_CLEAR, Finding

# A condition's or a schedule's slowest timer is a minute.
PATIENCE = 90


class Failed(Exception):
    """Holds the findings."""


def listed(counts):
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def expect_alive(service):
    findings = [Finding("crashed", line) for line in service.noise()]
    # The service survives these, but nothing that the campaign does should be unexpected.
    findings += [Finding("crashed", json.dumps(line)) for line in service.log("unexpected_error")[-1:]]
    if service.has_ended() and not service.start_again_if_refused():
        findings.insert(0, Finding("crashed", f"it exited with {service.process.returncode}"))
    if findings:
        raise Failed(findings)


def catch_up(service, folders, meanwhile=lambda: None):
    """Wait until all that was delivered is accounted for. `meanwhile` is called between two checks."""
    deadline = time.monotonic() + PATIENCE
    while findings := checker.check(service.home, folders):
        expect_alive(service)
        if certain := _certain(findings):
            raise Failed(certain)
        if time.monotonic() > deadline:
            raise Failed(findings)
        service.take_kept_downloads_away()
        meanwhile()
        time.sleep(1)
    expect_alive(service)


def _certain(findings):
    return [finding for finding in findings if finding.kind not in MAY_CLEAR]


def finish(service, folders):
    """Catch up, stop the service, and return what its last jobs have added to the findings.

    The folders are judged only while it runs. A delivery that is owed nothing, such as one that was given up after a
    power cut, may still be on its way through them when it stops.
    """
    catch_up(service, folders)
    service.stop()
    return _certain(checker.check(service.home, folders))


def main(name, make_trial, parser):
    """`make_trial(home, options)` has `run`, which raises Failed, `summary` and `close`. Returns the exit status."""
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a new one")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    home = Path(tempfile.mkdtemp(prefix=f"filecue-{name}-")).resolve()
    print(f"seed {options.seed}, in {home}", flush=True)
    findings = []
    with closing(make_trial(home, options)) as trial:
        try:
            trial.run()
        except Failed as failure:
            (findings,) = failure.args
        print(trial.summary())
    for kind in dict.fromkeys(finding.kind for finding in findings):
        for detail in [finding.detail for finding in findings if finding.kind == kind][:10]:
            print(f"{kind}: {detail}")
    if findings:
        print(f"FAILED: {listed(Counter(finding.kind for finding in findings))}; see {home}")
        return 1
    shutil.rmtree(home)
    print(f"PASSED: none {', none '.join(KINDS)}")
    return 0
