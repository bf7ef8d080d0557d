"""The verbs of sources: matching the config with what is on record, and what each source remembers."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

from filecue.rules import names
from filecue.rules.baselines import Baseline
from filecue.rules.runs import renamed_jobs
from filecue.rules.selection import Selection, Spec
from filecue.rules.values import Place
from filecue.store import replicas, runs
from filecue.store.database import Database, Transaction, Verbs, reads, writes
from filecue.store.firings import READY
from filecue.store.news import Listeners

HELD_REMOVED = "its trigger or source is no longer in the config"
HELD_RESTART = "it is from before a restart, and resume_runs is false"


class Declared(NamedTuple):
    """A trigger as the config has it."""

    urls: Sequence[str]
    jobs: Sequence[str]
    spec: Spec
    # The endpoint or jump host behind which its URLs lie. The same URL can mean another place behind another.
    gateway: str | None = None


class Memory(NamedTuple):
    place: Place = Place()
    # When the root was found to be another folder than the one in `place`, with none of the known files.
    swapped: float | None = None
    baselines: Sequence[Baseline] = []
    # The root has never been seen, and was missing from this mount.
    missing_from: str | None = None
    # The subfolders that the trigger moves files into, or ever did.
    targets: Sequence[str] = []
    # The present name for each name that one of the trigger's jobs has had.
    renamed_jobs: Mapping[str, str] = {}
    # As in `Declared`, when it was last configured.
    gateway: str | None = None

    def narrow(self, selection: Selection) -> Selection:
        """What was moved into a subfolder stays out of view when the target is edited."""
        targets = selection.targets.union(self.targets)
        return selection if targets == selection.targets else selection.with_targets(targets)

    def dump(self) -> str:
        place = self.place.identity, sorted(self.place.mounts)
        return json.dumps([place, *self[1:]])

    @classmethod
    def parse(cls, text: str) -> Self:
        (identity, mounts), swapped, baselines, *rest = json.loads(text)
        return cls(
            Place(identity, frozenset(mounts)),
            swapped,
            [Baseline(since, before and Spec(*before), unread) for since, before, unread in baselines],
            *rest,
        )


class Record(NamedTuple):
    key: int
    memory: Memory
    # What the service last said of it.
    status: Mapping[str, Any] = {}


class _Stored(NamedTuple):
    key: int
    configured: float
    jobs: str
    selection: str
    memory: str
    status: str | None

    def record(self) -> Record:
        return Record(self.key, Memory.parse(self.memory), json.loads(self.status or "{}"))

    def with_jobs(self, jobs: Sequence[str]) -> Self:
        """Return this with a memory that knows which of its jobs have been renamed to these."""
        memory = Memory.parse(self.memory)
        renamed = renamed_jobs(memory.renamed_jobs, json.loads(self.jobs), jobs)
        return self._replace(memory=memory._replace(renamed_jobs=renamed).dump())

    def memory_for(self, selection: str, since: float) -> Memory:
        """With a baseline, if this is another selection than it had."""
        memory = Memory.parse(self.memory)
        if selection == self.selection:
            return memory
        return memory._replace(baselines=[*memory.baselines, Baseline(since, Spec(*json.loads(self.selection)))])


class Sources(Verbs):
    def __init__(self, database: Database, listeners: Listeners) -> None:
        super().__init__(database)
        self._listeners = listeners

    @writes
    def reconcile(
        self,
        tx: Transaction,
        triggers: Mapping[str, Declared],
        since: float,
        *,
        resume: bool,
        going_on: Collection[int] | None = None,
    ) -> dict[tuple[str, str], Record]:
        """Bring the record in line with the config. Returns each source's record, by trigger and URL.

        At a reload, `going_on` are the sources that it leaves alone, and no run is from before a restart.
        A source that another replica has in its config is left as it is, until `take_up`.
        """
        instance, of_others = self.database.instance, replicas.of_others(tx, self.database)
        stored: dict[str, dict[str, _Stored]] = {}
        for name, url, *rest in tx.rows(
            """SELECT trigger_name, url, key, configured, jobs, selection, memory, status
            FROM sources WHERE instance = ?""",
            instance,
        ):
            stored.setdefault(name, {})[names.from_bytes(url)] = _Stored(*rest)
        for new, old in self._renames(tx, triggers, stored, of_others).items():
            tx.execute(
                "UPDATE sources SET trigger_name = ? WHERE instance = ? AND trigger_name = ?", new, instance, old
            )
            stored[new] = stored.pop(old)

        records = {
            (name, url): known.with_jobs(trigger.jobs).record()
            if (known := stored.get(name, {}).get(url)) and known.key in of_others
            else self._declare(tx, name, url, trigger, known, since)
            for name, trigger in triggers.items()
            for url in trigger.urls
        }
        configured = {record.key for record in records.values()}
        for (source,) in tx.rows("SELECT DISTINCT source FROM runs WHERE ended IS NULL AND instance = ?", instance):
            if source in (going_on or ()) or source in of_others:
                continue
            if source in configured and (resume or going_on is not None):
                self._free_runs(tx, source, resume=resume)
            else:
                runs.hold(
                    tx, instance, source, HELD_RESTART if source in configured else HELD_REMOVED, over_others=True
                )
        return records

    @writes
    def take_up(self, tx: Transaction, sources: Mapping[int, tuple[str, str, Declared, float]]) -> dict[int, Record]:
        """For a replica that begins to watch these: each with its trigger's name, its URL, its trigger and `since`."""
        records = {}
        for key, (name, url, trigger, since) in sources.items():
            stored = _Stored(*tx.row(f"SELECT {', '.join(_Stored._fields)} FROM sources WHERE key = ?", key))
            tx.execute("UPDATE sources SET trigger_name = ? WHERE key = ?", name, key)
            records[key] = self._declare(tx, name, url, trigger, stored, since)
        open_runs = tx.rows(
            """SELECT DISTINCT source FROM runs
            WHERE ended IS NULL AND instance = ? AND state IN ('gathering', 'held')""",
            self.database.instance,
        )
        for source in sources.keys() & {source for (source,) in open_runs}:
            self._free_runs(tx, source, resume=False)
        return records

    def _free_runs(self, tx: Transaction, source: int, *, resume: bool) -> None:
        tx.execute(
            f"""UPDATE runs SET state = {READY}, reason = NULL, obstructed = NULL WHERE ended IS NULL
            AND instance = ? AND state IN ('gathering', 'held', 'delayed') AND source = ?
            AND (? = 1 OR coalesce(reason, '') <> ?)""",
            *(self.database.instance, source, resume, HELD_RESTART),
        )

    def _renames(
        self,
        tx: Transaction,
        triggers: Mapping[str, Declared],
        stored: dict[str, dict[str, _Stored]],
        of_others: Collection[int],
    ) -> dict[str, str]:
        """The old name of each new trigger that has the sources of one that has gone. Closest matches go first."""
        candidates = []
        for old in stored.keys() - triggers.keys():
            last = max(stored[old].values(), key=lambda source: source.configured)
            urls = {url for url, source in stored[old].items() if source.configured == last.configured}
            for new in triggers.keys() - stored.keys():
                if set(triggers[new].urls) != urls:
                    continue
                likeness = last.selection == json.dumps(triggers[new].spec), last.jobs == json.dumps(triggers[new].jobs)
                # With other patterns and other jobs, its waiting files are not this trigger's to run.
                keys = [each.key for each in stored[old].values()]
                if any(likeness) or not any(key in of_others or self._has_open_runs(tx, key) for key in keys):
                    has_same_gateway = Memory.parse(last.memory).gateway == triggers[new].gateway
                    candidates.append((has_same_gateway, likeness, last.configured, new, old))
        renames: dict[str, str] = {}
        for *_, new, old in sorted(candidates, reverse=True):
            if new not in renames and old not in renames.values():
                renames[new] = old
        return renames

    def _has_open_runs(self, tx: Transaction, source: int) -> bool:
        sql = "SELECT 1 FROM runs WHERE ended IS NULL AND instance = ? AND source = ?"
        return bool(tx.row(sql, self.database.instance, source))

    def _declare(
        self, tx: Transaction, name: str, url: str, trigger: Declared, stored: _Stored | None, since: float
    ) -> Record:
        selection = json.dumps(trigger.spec)
        stored = stored and stored.with_jobs(trigger.jobs)
        memory = stored.memory_for(selection, since) if stored else self._first_memory(tx, name, trigger, since)
        memory = memory._replace(gateway=trigger.gateway)
        values = tx.now, json.dumps(trigger.jobs), selection, memory.dump()
        if stored:
            sql = "UPDATE sources SET configured = ?, jobs = ?, selection = ?, memory = ? WHERE key = ?"
            tx.execute(sql, *values, stored.key)
            return stored.record()._replace(memory=memory)
        tx.execute(
            """INSERT INTO sources (instance, trigger_name, url, configured, jobs, selection, memory, mode)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7,
                (SELECT max(mode) FROM sources WHERE instance = ?1 AND trigger_name = ?2))""",
            *(self.database.instance, name, names.to_bytes(url), *values),
        )
        return Record(tx.row("SELECT max(key) FROM sources")[0], memory)

    def _first_memory(self, tx: Transaction, name: str, trigger: Declared, since: float) -> Memory:
        """The copy of a tree with no known files can't be recognised, and may hold all that was moved within it."""
        sql = "SELECT url, memory FROM sources WHERE instance = ? AND trigger_name = ?"
        targets = {
            target
            for url, memory in tx.rows(sql, self.database.instance, name)
            if names.from_bytes(url) not in trigger.urls
            for target in Memory.parse(memory).targets
        }
        return Memory(baselines=[Baseline(since, None)], targets=sorted(targets))

    @reads
    def replacements(self, tx: Transaction, triggers: Mapping[str, Declared]) -> list[tuple[str, str]]:
        """The URLs that a trigger has gained while dropping another, each with the trigger's name."""
        stored: dict[str, set[str]] = {}
        for name, url in tx.rows("SELECT trigger_name, url FROM sources WHERE instance = ?", self.database.instance):
            stored.setdefault(name, set()).add(names.from_bytes(url))
        return [
            (name, url)
            for name, trigger in triggers.items()
            if stored.get(name, set()).difference(trigger.urls)
            for url in trigger.urls
            if url not in stored[name]
        ]

    @reads
    def set_aside(self, tx: Transaction, configured: Collection[int]) -> list[tuple[str, str, int, int]]:
        """For each source with work that won't go on: its trigger, its URL, its held runs and its open disposals."""
        found = tx.rows(
            """SELECT key, trigger_name, url, coalesce(held, 0), (SELECT count(*) FROM intents WHERE source = key)
            FROM sources LEFT JOIN (
                SELECT source, count(*) AS held FROM runs WHERE ended IS NULL AND instance = ?1 AND state = 'held'
                GROUP BY source
            ) AS counted ON source = key WHERE instance = ?1""",
            self.database.instance,
        )
        of_others = replicas.of_others(tx, self.database)
        counts = [
            (name, names.from_bytes(url), held, 0 if key in configured else intents)
            for key, name, url, held, intents in found
            if key not in of_others
        ]
        return [each for each in counts if any(each[2:])]

    @writes
    def remember(self, tx: Transaction, source: int, memory: Memory, *, accepted: bool = False) -> None:
        """`accepted` says that this memory answers an operator's `accept`."""
        text = memory.dump()
        tx.execute("UPDATE sources SET memory = ? WHERE key = ?", text, source)
        tx.then(self._listeners.remembered, source, text)
        tx.tell("remembered", source, text)
        if accepted:
            tx.execute("UPDATE sources SET accepted = 0 WHERE key = ?", source)

    @writes
    def publish(self, tx: Transaction, statuses: Mapping[int, Mapping[str, object]]) -> None:
        sql = "UPDATE sources SET status = ? WHERE key = ?"
        tx.execute_many(sql, [(json.dumps(status), key) for key, status in statuses.items()])

    @reads
    def accepted(self, tx: Transaction) -> set[int]:
        """The sources with an `accept` that has not been acted on."""
        return {key for (key,) in tx.rows("SELECT key FROM sources WHERE accepted = 1")}
