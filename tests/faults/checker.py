"""Holds what the jobs saw, and what is on disk, against what was delivered.

It imports only the standard library, and reads neither filecue's state nor its log. Every delivered file has content
of its own, so a SHA-256 says which it is, whatever its name has become.

`deliveries.jsonl` has a line for each delivery, and one for each that its sender later `replaced` or `removed`, which
voids it, or that was `collected` from its last folder, which doesn't:

    id       A number
    name     Its path in its source
    digests  Of its files
    jobs     Those that owe it a run
    fails    Whether its job is to say no
    listed   Whether it only counts towards a condition, whose job lists it and doesn't read it
    source   The folder that it was delivered to
    ends_in  The folder that is to hold it in the end; null if it is to be deleted
"""

import hashlib
import json
import os
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

KINDS = {
    "lost": "no job has seen it through",
    "partial": "a job read what was no whole delivery",
    "repeated": "it ran under two run ids",
    "destroyed": "it is gone, and shouldn't be",
    "overlapping": "two attempts of a run lived at once",
    "imagined": "a job was told of what never happened",
    "misplaced": "a file is where it shouldn't be",
}


class Finding(NamedTuple):
    kind: str
    detail: str


def _lines(path):
    found = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        # It may be on its way, or its job was killed as it wrote.
        with suppress(ValueError):
            found += [json.loads(line)] if line else []
    return found


@cache
def _digest(path, *_version):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _on_disk(folders):
    """The paths that hold each digest."""
    found = defaultdict(list)
    for parent, _, names in (each for folder in folders for each in os.walk(folder)):
        for path in (os.path.join(parent, name) for name in names):
            try:
                status = os.stat(path)
                found[_digest(path, status.st_ino, status.st_size, status.st_ctime_ns)].append(path)
            except FileNotFoundError:
                continue
    return found


class _Case:
    def __init__(self, home):
        self.findings = []
        self.deliveries = {}
        for line in _lines(home / "deliveries.jsonl"):
            self.deliveries.setdefault(line["id"], {}).update(line)
        self._by_digest = {digest: each for each in self.deliveries.values() for digest in each["digests"]}
        self._listed = {
            (job, each["name"]): each for each in self.deliveries.values() if each["listed"] for job in each["jobs"]
        }
        # By job, and by what a run was for.
        self._run_ids = defaultdict(set)
        # Each delivery's id and a job that has seen it through.
        self._done = set()
        lines = _lines(home / "attempts.jsonl")
        succeeded = {(line["run"], line["attempt"]) for line in lines if "succeeded" in line}
        for attempt in (line for line in lines if "files" in line):
            self._hear(attempt, (attempt["run"], attempt["attempt"]) in succeeded)

    def _find(self, kind, detail):
        self.findings.append(Finding(kind, detail))

    def _hear(self, attempt, succeeded):
        job, run, files = attempt["job"], attempt["run"], attempt["files"]
        if not attempt["alone"]:
            self._find("overlapping", f"attempt {attempt['attempt']} of run {run}")
        if not files:
            self._find("imagined", f"run {run} of {job} has no files")
        if listing := sorted(file["name"] for file in files if file["event"] == "matched"):
            self._run_ids[job, f"the {len(listing)} files up to {listing[-1]}"].add(run)
        for file in files:
            if file["event"] == "deleted":
                self._hear_of_deletion(job, run, file)
            elif file["event"] != "matched":
                self._hear_of_arrival(job, run, file, succeeded)
            elif (job, file["name"]) not in self._listed:
                self._find("imagined", f"run {run} of {job} lists {file['name']}")
            elif succeeded:
                self._done.add((self._listed[job, file["name"]]["id"], job))

    def _hear_of_deletion(self, job, run, file):
        delivery = self._by_digest.get(file["given"], {})
        # The last version that filecue knew may be one that was replaced by the one that was removed.
        while "replaced" in delivery:
            delivery = self.deliveries.get(delivery["replaced"], {})
        if not (delivery.get("removed") or delivery.get("collected")):
            self._find("imagined", f"run {run} of {job} says that {file['name']} was deleted")
        self._run_ids[job, f"the deletion of {file['name']} with {file['given']}"].add(run)

    def _hear_of_arrival(self, job, run, file, succeeded):
        read = file["read"]
        whole = self._by_digest.get(read[0]) if read else None
        if read is not None and not (whole and sorted(read) == sorted(whole["digests"])):
            return self._find("partial", f"{file['name']} in run {run} of {job}")
        # A sender may replace a file after its run has begun. The run is for the version that it was given.
        given = self._by_digest.get(file["given"]) if file["given"] else whole
        if file["given"] and not given:
            return self._find("partial", f"{file['name']} was hashed half-written for run {run} of {job}")
        if given:
            self._run_ids[job, _label(given)].add(run)
            if given is whole and (succeeded or given["fails"]):
                self._done.add((given["id"], job))
        return None

    def judge_runs(self):
        for (job, subject), run_ids in self._run_ids.items():
            if len(run_ids) > 1:
                self._find("repeated", f"{subject} had {job} as {' and '.join(sorted(run_ids))}")
        for delivery in filter(_is_owed, self.deliveries.values()):
            for job in self.owing(delivery):
                self._find("lost", f"{_label(delivery)} has not had {job}")

    def owing(self, delivery):
        return [job for job in delivery["jobs"] if (delivery["id"], job) not in self._done]

    def judge_files(self, folders):
        found = _on_disk(folders)
        for digest in found.keys() - self._by_digest.keys():
            self._find("misplaced", f"{found[digest][0]} is no delivered file")
        for delivery in (each for each in self.deliveries.values() if _is_owed(each) and "collected" not in each):
            end = delivery["ends_in"]
            for paths in (found.get(digest, []) for digest in delivery["digests"]):
                if not paths and (end or self.owing(delivery)):
                    self._find("destroyed", f"a file of {_label(delivery)}")
                elif paths and not (len(paths) == 1 and end and _is_visible_in(paths[0], end)):
                    self._find("misplaced", f"{_label(delivery)} is at {' and '.join(paths)}, for {end or 'deletion'}")


def _label(delivery):
    return f"delivery {delivery['id']} ({delivery['source']}/{delivery['name']})"


def _is_owed(delivery):
    return "replaced" not in delivery and "removed" not in delivery


def _is_visible_in(path, folder):
    return path.startswith(f"{folder}/") and "/." not in path[len(folder) :]


def seen_through(home):
    """The ids of the deliveries that wait for no job."""
    case = _Case(home)
    return {number for number, each in case.deliveries.items() if not (_is_owed(each) and case.owing(each))}


def check(home, folders):
    """The findings, once the senders have stopped. `folders` hold all sources, working folders and targets."""
    case = _Case(home)
    case.judge_runs()
    case.judge_files(folders)
    return case.findings
