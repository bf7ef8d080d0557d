"""`make demo`: deliver files to demo/inbox in several ways, and show what filecue does with each."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

SAMPLES = Path(__file__).with_name("inbox")
HOME = Path("demo")
INBOX, DONE = HOME / "inbox", HOME / "done"
OPTIONS = ["--pattern", "*.csv", "--settle", "1s", "--on-success", "move:done", "--state", "filecue.db"]


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def start() -> subprocess.Popen[bytes]:
    command = ["watch", "inbox", *OPTIONS, "--", "wc", "-l", "{{ file.path }}"]
    return subprocess.Popen(["env", "FILECUE_LOG_FORMAT=text", sys.executable, "-m", "filecue", *command], cwd=HOME)


def wait(service: subprocess.Popen[bytes], condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if service.poll() is not None or time.monotonic() > deadline:
            sys.exit("The demo failed; the log above says why.")
        time.sleep(0.1)
    time.sleep(0.2)


def main() -> None:
    shutil.rmtree(HOME, ignore_errors=True)
    INBOX.mkdir(parents=True)
    for name in ("orders-0101.csv", "orders-0102.csv"):
        shutil.copy(SAMPLES / name, INBOX)
    say("Two files are waiting in demo/inbox. Each gets one run of `wc -l` and moves to demo/done.")
    service = start()
    try:
        wait(service, lambda: len(list(DONE.glob("*.csv"))) == 2)

        say("A slow writer pauses for longer than the guard window. Its file runs once, whole: 3 lines.")
        with (INBOX / "slow.csv").open("w", buffering=1) as file:
            file.write("order,customer,amount\n1006,C-31,7.00\n")
            # Only Linux shows who has a file open; elsewhere the guard window has to cover the pause.
            time.sleep(2.5 if sys.platform == "linux" else 0.5)
            file.write("1007,C-31,8.00\n")
        wait(service, (DONE / "slow.csv").exists)

        say("The service is killed, and a file arrives while it is down. The next start finds it.")
        service.kill()
        service.wait()
        (INBOX / "missed.csv").write_text("order,customer,amount\n")
        service = start()
        wait(service, (DONE / "missed.csv").exists)
    finally:
        service.terminate()
        service.wait()
    say(f"In demo/done: {', '.join(sorted(path.name for path in DONE.iterdir()))}")


if __name__ == "__main__":
    main()
