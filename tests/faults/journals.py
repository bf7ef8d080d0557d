"""The journals that the senders, the jobs and the operators keep. They are all that the checker knows of the past.

Each line is a JSON object with a `time` on the monotonic clock. Lines about one thing add up to one record.

`deliveries.jsonl`, by `id`:

    name       Its path in its source
    size       Of its file, or of all files in its folder
    digests    Of its files
    jobs       Those that owe it a run
    fails      Whether its job is to say no
    listed     Whether it only counts towards a condition, whose job lists it and doesn't read it
    owned      Whether its trigger moves or deletes files
    blind      Whether it lies on a share, where filecue can't see who writes to a file
    fetched    Whether it lies on a server, so that its jobs get a download
    read_once  Whether its server removes it once it has been read and closed
    loops      Whether its job changes it in a trigger that keeps it, which makes run after run
    source     The folder that it was delivered to
    ends_in    The folder that is to hold it in the end; null if it is to be deleted
    replaced   The delivery that took its name before filecue had taken the file, and `replaced_at` when
    removed    Its sender took it back
    cut        Its sender hadn't synced it, and didn't find it whole after a power cut
    copy_in    It had failed and was moved to this folder, and then the same bytes were sent again
    missed_at  When its sender found a file of it neither in its server's source nor in the working folder
    collected  The next system took it from its last folder

`attempts.jsonl`, by `run` and `attempt`, is the witness's: see witness.py.

`operations.jsonl` has these kinds of line:

    command    The number of an operator's command, with its `verb` and the `jobs` or the `run` that it is for.
               A second line says whether it `worked`, or its `error`. For a pause or `stop --cancel`, a third lists
               the attempts that were `running` afterwards
    shown      A run as `filecue runs` showed it
    kill       The service was killed; its jobs too, if the line has `crash`
    clock      The service's clock is off by this many seconds from now on
"""

import json
import math
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

DELIVERIES = "deliveries.jsonl"
ATTEMPTS = "attempts.jsonl"
OPERATIONS = "operations.jsonl"


def append(path, **line):
    with path.open("a") as journal:
        journal.write(json.dumps(line | {"time": time.monotonic()}) + "\n")


def parse(text):
    lines = []
    for line in filter(None, text.splitlines()):
        # It may be on its way, or its job was killed as it wrote.
        with suppress(ValueError):
            lines.append(json.loads(line))
    return lines


def _read(path):
    return parse(path.read_bytes()) if path.exists() else []


@dataclass
class Attempt:
    run: str
    number: int
    job: str
    began: float
    alone: bool
    files: list | None = None
    # When its job said yes.
    succeeded: float | None = None


@dataclass
class Command:
    verb: str
    began: float
    jobs: list
    run: str | None
    ended: float = math.inf
    worked: bool = False
    # When the operator had looked, and the run id and number of each attempt that was under way.
    looked: float = math.inf
    running: list = field(default_factory=list)

    def reaches(self, job, run):
        """Say whether the command may have acted on this run."""
        return self.run == run if self.run else job in self.jobs


class Journals:
    """All three journals, as they are now."""

    def __init__(self, home):
        # Read effects before their causes, so that no line refers to one that was written too late to be read.
        attempts, operations = _read(home / ATTEMPTS), _read(home / OPERATIONS)
        self.deliveries = {}
        for line in _read(home / DELIVERIES):
            self.deliveries.setdefault(line["id"], {}).update(line)
        self._read_attempts(attempts)
        self._read_operations(operations)
        self.by_digest = {digest: each for each in self.deliveries.values() for digest in each["digests"]}
        self.by_name = defaultdict(list)
        for delivery in self.deliveries.values():
            self.by_name[delivery["name"]].append(delivery)

    def _read_attempts(self, lines):
        self.attempts = []
        latest = {}
        for line in lines:
            key = line["run"], line["attempt"]
            if "began" in line:
                latest[key] = Attempt(*key, line["job"], line["time"], line["alone"])
                self.attempts.append(latest[key])
            elif "files" in line:
                latest[key].files = line["files"]
            elif "succeeded" in line:
                latest[key].succeeded = line["time"]
        # The digests of the files that jobs have meddled with.
        self.renamed = {line["renames"] for line in lines if "renames" in line}
        self.removed = {line["removes"] for line in lines if "removes" in line}
        # For the digest of each changed file, its digest as it was delivered.
        self.original = {line["to"]: line["changes"] for line in lines if "changes" in line}
        self.changed = set(self.original.values())
        self.receipts = {line["receipt"] for line in lines if "receipt" in line}
        # By the number in a path, when the last `stuck` notice for it came.
        self._last_told = {number_in(path): line["time"] for line in lines for path in line.get("stuck", ())}

    def _read_operations(self, lines):
        commands = {}
        for line in (line for line in lines if "command" in line):
            number = line["command"]
            if "verb" in line:
                commands[number] = Command(line["verb"], line["time"], line["jobs"], line["run"])
            elif "worked" in line:
                commands[number].ended = line["time"]
                commands[number].worked = line["worked"]
            else:
                commands[number].looked = line["time"]
                commands[number].running = [tuple(each) for each in line["running"]]
        self.commands = list(commands.values())
        self.shown = [line for line in lines if "shown" in line]
        self.crashes = [line["time"] for line in lines if line.get("crash")]
        self.kills = [line["time"] for line in lines if "kill" in line]
        self.clock_jumps = [(line["time"], line["clock"]) for line in lines if "clock" in line]

    def was_undisturbed(self, start, end):
        """Say whether one service ran between these times, with its clock set right."""
        offsets_before = [offset for when, offset in self.clock_jumps if when <= start]
        offsets_since = [offset for when, offset in self.clock_jumps if start < when < end]
        return not any(offsets_before[-1:] + offsets_since) and not any(start < kill < end for kill in self.kills)

    def named(self, name, size):
        """List the deliveries of this name and size, which is how a file with no SHA-256 is known."""
        return [delivery for delivery in self.by_name.get(name, ()) if delivery["size"] == size]

    def was_told(self, delivery, since=0.0):
        """Say whether a `stuck` notice has named the delivery, or any file of its set or folder."""
        return self._last_told.get(number_in(delivery["name"]), -math.inf) >= since


def number_in(path):
    """Return the number that all files and deliveries of one name share, wherever they have been moved."""
    numbers = re.findall(r"(?:^|/)(\d{6})(?!\d)", path)
    return numbers[-1] if numbers else None


def label(delivery):
    return f"delivery {delivery['id']} ({delivery['source']}/{delivery['name']})"
