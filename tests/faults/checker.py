"""Holds what the jobs saw, and what is on disk, against what was delivered and what the operators did.

It imports nothing of filecue, and reads neither its state nor its log: only the journals that journals.py describes,
and the folders. Every delivered file has content of its own, so a SHA-256 says which it is, whatever its name has
become.
"""

import math
import os
import stat
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.faults import conduct, witness
from tests.faults.findings import Finding
from tests.faults.journals import Journals, label, number_in
from tests.faults.lanes import DOWNLOADS

PRIVATE = ".filecue-"
_STATE = "filecue.db"
# With more run ids than this, a delivery is in a loop.
_FEW_RUNS = 3
# A loop that a job causes under `keep` must have been told by this many runs, and then be slower than these allow.
_RUNS_UNTIL_TOLD = 12
_FAST_RUNS, _FAST_SECONDS = 60, 20.0


@cache
def _fingerprint(path, *_version):
    return witness.fingerprint(Path(path).read_bytes())


def _walk(folders):
    """Yield the path of each file and subfolder, apart from the state, which may lie among them."""
    for folder in folders:
        for parent, subfolders, names in os.walk(folder):
            subfolders[:] = [name for name in subfolders if not name.startswith(_STATE)]
            yield from (os.path.join(parent, name) for name in subfolders + names if not name.startswith(_STATE))


def files_on_disk(folders):
    """Return the paths that hold each digest."""
    found = defaultdict(list)
    for path in _walk(folders):
        with suppress(FileNotFoundError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                found[_fingerprint(path, status.st_ino, status.st_size, status.st_ctime_ns)].append(path)
    return found


class _Case:
    def __init__(self, home):
        self.findings = []
        self.journals = journals = Journals(home)
        self._listed = {
            (job, each["name"]): each for each in journals.deliveries.values() if each["listed"] for job in each["jobs"]
        }
        # By job and delivery id: when each run began, and the runs that succeeded.
        self._runs = defaultdict(dict)
        self._successes = defaultdict(set)
        # By job, and by the deletion or the listing that a run was for.
        self._other_runs = defaultdict(set)
        # By each delivery's id and a job that has seen it through, when that was.
        self._done = {}
        # By run id and name, the ids of the downloaded deliveries that the run's attempts have read.
        self._downloads_read = defaultdict(set)
        self._confirmed = self._find_confirmed()
        # A power cut may leave empty or short files under these numbers, and nobody can tell them from deliveries.
        self._cut_numbers = {number_in(each["name"]) for each in journals.deliveries.values() if self._is_cut(each)}
        self._remains_that_ran = set()
        for attempt in journals.attempts:
            if attempt.files is not None:
                self._hear(attempt)

    def _find(self, kind, detail):
        self.findings.append(Finding(kind, detail))

    def _find_confirmed(self):
        """Return the digests that were read in attempts whose success filecue has shown to an operator."""
        shown = {(run["shown"], run["attempt"]) for run in self.journals.shown if run["state"] == "succeeded"}
        attempts = (each for each in self.journals.attempts if (each.run, each.number) in shown)
        return {digest for attempt in attempts for file in attempt.files or () for digest in file["read"] or ()}

    def _is_cut(self, delivery):
        """Say whether a power cut has taken it, and was allowed to."""
        return "cut" in delivery and self._confirmed.isdisjoint(delivery["digests"])

    def is_owed(self, delivery):
        return not ("replaced" in delivery or "removed" in delivery or self._is_cut(delivery))

    def owing(self, delivery):
        return [job for job in delivery["jobs"] if (delivery["id"], job) not in self._done]

    def _delivery_of(self, digest):
        return self.journals.by_digest.get(self.journals.original.get(digest, digest))

    def _successors(self, delivery):
        """List the delivery and those that replaced it, one after the other."""
        chain = [delivery]
        while "replaced" in chain[-1]:
            chain.append(self.journals.deliveries[chain[-1]["replaced"]])
        return chain

    def _hear(self, attempt):
        job, run, files = attempt.job, attempt.run, attempt.files
        if not files:
            self._find("imagined", f"run {run} of {job} has no files")
        if listing := sorted(file["name"] for file in files if file["event"] == "matched"):
            self._other_runs[job, f"the {len(listing)} files up to {listing[-1]}"].add(run)
        for file in files:
            if file["event"] == "deleted":
                self._hear_of_deletion(attempt, file)
            elif file["event"] != "matched":
                self._hear_of_arrival(attempt, file)
            elif (job, file["name"]) not in self._listed:
                self._find("imagined", f"run {run} of {job} lists {file['name']}")
            elif attempt.succeeded:
                self._done.setdefault((self._listed[job, file["name"]]["id"], job), attempt.succeeded)

    def _hear_of_deletion(self, attempt, file):
        delivery = self._delivery_of(file["given"][0])
        # The last version that filecue knew may be one that was replaced by the one that was removed.
        last = self._successors(delivery)[-1] if delivery else {}
        if not ("removed" in last or "collected" in last or number_in(file["name"]) in self._cut_numbers):
            self._find("imagined", f"run {attempt.run} of {attempt.job} says that {file['name']} was deleted")
        self._other_runs[attempt.job, f"the deletion of {file['name']} with {file['given'][0]}"].add(attempt.run)

    def _hear_of_arrival(self, attempt, file):
        where = f"{file['name']} in run {attempt.run} of {attempt.job}"
        named = [self._delivery_of(digest) for digest in file["given"]]
        whole = self._whole(file["read"]) if file["read"] else None
        alike = self.journals.named(file["name"], file["size"])
        names_a_delivery = all(named) if named else bool(alike or whole)
        if not names_a_delivery and number_in(file["name"]) in self._cut_numbers:
            self._remains_that_ran.add(number_in(file["name"]))
            return
        if file["read"] is not None and not whole:
            self._find("partial", where)
            return
        # Unlike a share, the folder of downloads never goes away under a job.
        if file["read"] is None and any(each["fetched"] for each in self.journals.by_name.get(file["name"], ())):
            self._find("partial", f"{where} was missing from its download")
            return
        if not all(named):
            self._find("partial", f"{where} was hashed half-written")
            return
        if not named:
            named = alike[:1] if alike and whole not in alike else [whole]
        given = named[0]
        if not given:
            return
        # Under `keep`, a sender may replace a file after its run has begun. The run is for the version that it names.
        if whole and given["owned"] and any(each is not whole for each in named):
            self._find("swapped", f"{where} names delivery {given['id']}, and the job read delivery {whole['id']}")
        if whole and whole["fetched"]:
            self._downloads_read[attempt.run, file["name"]].add(whole["id"])
        key = attempt.job, given["id"]
        self._runs[key].setdefault(attempt.run, attempt.began)
        if attempt.succeeded:
            self._successes[key].add(attempt.run)
        # A job that is cut off while its file is renamed or removed leaves nothing to attempt again.
        if given is whole and (attempt.succeeded or given["fails"] or self._was_taken_by_its_job(given)):
            self._done.setdefault((given["id"], attempt.job), attempt.succeeded or attempt.began)

    def _whole(self, digests):
        """Return the delivery whose files these are, if none is missing but what its own job has removed."""
        delivery = self.journals.by_digest.get(digests[0])
        if not delivery or len(set(digests)) < len(digests):
            return None
        expected, read = set(delivery["digests"]), set(digests)
        return delivery if read <= expected and expected - read <= self.journals.removed else None

    def _was_taken_by_its_job(self, delivery):
        return any(digest in self.journals.renamed or digest in self.journals.removed for digest in delivery["digests"])

    def judge_runs(self):
        for (job, subject), run_ids in self._other_runs.items():
            if len(run_ids) > 1:
                self._find("repeated", f"{subject} had {job} as {' and '.join(sorted(run_ids))}")
        for (job, number), runs in self._runs.items():
            self._judge_runs_of(self.journals.deliveries[number], job, runs)
        for delivery in filter(self.is_owed, self.journals.deliveries.values()):
            for job in self.owing(delivery):
                self._find("lost", f"{label(delivery)} has not had {job}")

    def judge_downloads(self, folder):
        """Judge what only remote lanes have. By now the operators have retried or dismissed each run that failed."""
        # A run's JSON has the hash of the download, so only its other attempts can show that it got the wrong one.
        for (run, name), numbers in self._downloads_read.items():
            if len(numbers) > 1:
                self._find("swapped", f"the attempts of run {run} read deliveries {sorted(numbers)} as {name}")
        for delivery in filter(self.is_owed, self.journals.deliveries.values()):
            missed_at = delivery.get("missed_at", math.inf)
            for job in delivery["jobs"]:
                if self._done.get((delivery["id"], job), 0) > missed_at:
                    self._find("premature", f"{label(delivery)} was gone before {job} was done with it")
        for path in filter(os.path.isfile, _walk([folder])):
            self._find("leftover", f"the download {path}")

    def _judge_runs_of(self, delivery, job, runs):
        times_sent = 2 if "copy_in" in delivery else 1
        if delivery["loops"]:
            self._judge_loop(delivery, sorted(runs.values()))
        elif len(runs) > _FEW_RUNS:
            self._find("looping", f"{label(delivery)} has had {len(runs)} runs of {job}")
        elif len(runs) > times_sent or len(self._successes[job, delivery["id"]]) > 1:
            self._find("repeated", f"{label(delivery)} had {job} as {' and '.join(sorted(runs))}")

    def _judge_loop(self, delivery, times):
        if len(times) >= _RUNS_UNTIL_TOLD and not self.journals.was_told(delivery):
            self._find("looping", f"{label(delivery)} has had {len(times)} runs, and no notice says so")
        # It takes some seconds to tell a loop from a sender, by holding the files' times against the service's clock.
        spans = zip(times, times[_FAST_RUNS:], strict=False)
        if any(last - first < _FAST_SECONDS and self.journals.was_undisturbed(first, last) for first, last in spans):
            self._find("looping", f"{label(delivery)} had over {_FAST_RUNS} runs in {_FAST_SECONDS:.0f} seconds")

    def judge_notices(self):
        """Only a delivery that an operator has seen in a queue is certain to have been known to filecue."""
        untold = {}
        for run in (run for run in self.journals.shown if _is_queued(run)):
            alike = self.journals.named(run["name"], run["size"])
            if len(alike) == 1 and self._needs_notice(alike[0], run):
                untold[alike[0]["id"]] = f"{label(alike[0])}, whose run was {run['shown']}"
        for detail in untold.values():
            self._find("untold", detail)

    def _needs_notice(self, delivery, run):
        if not (delivery["owned"] and "replaced" in delivery) or (delivery["jobs"][0], delivery["id"]) in self._runs:
            return False
        if self.journals.was_told(delivery, since=delivery["replaced_at"]):
            return False
        # If the cut took the replacement, the file has gone and was not replaced.
        if self._is_cut(self._successors(delivery)[-1]):
            return False
        return not conduct.was_cancelled(self.journals, run["job"], run["shown"], run["asked"], math.inf)

    def judge_files(self, folders):
        found = files_on_disk(folders)
        strangers = [path for digest in found.keys() - self.journals.by_digest.keys() for path in found[digest]]
        for path in strangers:
            if not (witness.RECEIPT in path or PRIVATE in path):
                self._judge_stranger(path)
        tokens = {part for path in strangers for part in os.path.basename(path).split(".")}
        for token in self.journals.receipts - tokens:
            self._find("destroyed", f"the receipt {token}, which a job wrote beside its file")
        for delivery in self.journals.deliveries.values():
            if self.is_owed(delivery) and "collected" not in delivery:
                self._judge_places(delivery, found)
        for path in _walk(folders):
            if os.path.basename(path).startswith(PRIVATE):
                self._find("leftover", path)

    def _judge_stranger(self, path):
        """Judge a file whose content no sender delivered."""
        number = number_in(path)
        deliveries = [each for each in self.journals.deliveries.values() if number_in(each["name"]) == number]
        if not deliveries:
            self._find("misplaced", f"{path} is no delivered file")
            return
        # What a cut has left may stay in the source, or run as a delivery of its own. It mustn't pass for the whole.
        ends = {each["ends_in"] for each in deliveries} - {each["source"] for each in deliveries} - {None}
        is_archived = any(_is_visible_in(path, end) for end in ends)
        if number not in (self._remains_that_ran if is_archived else self._cut_numbers):
            self._find("truncated", path)

    def _judge_places(self, delivery, found):
        ends = sorted(filter(None, [delivery["ends_in"], delivery.get("copy_in")]))
        places = {digest: sorted(found.get(digest, [])) for digest in delivery["digests"]}
        # If its job was cut off with the file renamed or removed, the run can't go on, and the rest may lie anywhere.
        is_abandoned = any(
            digest in self.journals.removed or (digest in self.journals.renamed and witness.ASIDE in "".join(paths))
            for digest, paths in places.items()
        )
        if not ends and self._may_be_spared(delivery) and all(places.values()):
            ends = [delivery["source"]]
        # A mailbox keeps a file, which is then disposed of as usual, only if its reader was cut off before closing it.
        if delivery["read_once"] and not any(places.values()):
            ends = []
        for digest, paths in places.items():
            if len(paths) < len(ends) or (not paths and self.owing(delivery)):
                if digest not in self.journals.removed:
                    self._find("destroyed", f"a file of {label(delivery)}")
            elif is_abandoned and len(paths) == 1:
                continue
            elif len(paths) > len(ends) or not all(map(_is_visible_in, paths, ends)):
                goal = " and ".join(ends) or "deletion"
                self._find("misplaced", f"{label(delivery)} is at {' and '.join(paths)}, for {goal}")

    def _may_be_spared(self, delivery):
        """On a share, a job's addition to its file looks like an upload's end. It is then reported, and not deleted."""
        was_changed = not self.journals.changed.isdisjoint(delivery["digests"])
        return delivery["blind"] and was_changed and self.journals.was_told(delivery)


def _is_queued(run):
    return not (run["attempt"] or run["cancelling"] or run["state"] in ("cancelled", "failed"))


def _is_visible_in(path, folder):
    return path.startswith(f"{folder}/") and "/." not in path[len(folder) :]


def seen_through(home):
    """Return the ids of the deliveries that wait for no job."""
    case = _Case(home)
    return {
        number for number, each in case.journals.deliveries.items() if not (case.is_owed(each) and case.owing(each))
    }


def check(home, folders):
    """Return the findings, once the senders have stopped. `folders` hold all sources, working folders and targets."""
    case = _Case(home)
    case.judge_runs()
    case.judge_downloads(home / DOWNLOADS)
    case.judge_notices()
    case.judge_files(folders)
    return conduct.check(case.journals) + case.findings
