"""Checks for triggers that would take each other's files, or pass them round for ever."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import chain

from filecue.config.jobs import Job
from filecue.config.reach import Reach, scope_of
from filecue.config.sharing import Meeting, Party, Watchers, taking_key
from filecue.config.triggers import Trigger
from filecue.rules import names, places, selection
from filecue.rules.overlap import shared_path
from filecue.rules.selection import Selection, examples

_ONE_TRIGGER = 'use one trigger with job = ["first", "second"]'


def rivalries(
    triggers: Mapping[str, Trigger], jobs: Mapping[str, Job], real_paths: Mapping[str, str] | None = None
) -> Iterator[str]:
    """Yield at most one problem of each kind for a trigger. `real_paths` has folders with their links resolved."""
    # A condition only measures, so it neither takes files nor loses them.
    triggers = {name: trigger for name, trigger in triggers.items() if trigger.type != "condition"}

    def reach_of(name: str, path: str) -> Reach:
        trigger = triggers[name]
        job = jobs.get(trigger.job[0])
        return Reach(name, trigger, (job.params if job else {}) | trigger.params, path)

    def place_of(reach: Reach) -> str:
        return _place(reach, real_paths or {})

    # A trigger that waits only for deletions loses nothing to one that removes files.
    reaches = [
        reach_of(name, path)
        for name, trigger in triggers.items()
        if set(trigger.events) != {"deleted"}
        for path in trigger.path
    ]
    takers = Watchers(filter(taking_key, reaches), place_of)
    keepers = Watchers((reach for reach in reaches if not taking_key(reach)), place_of)
    yield from _shared_files(reaches, takers, keepers)
    yield from _cycles(triggers)
    for name, trigger in triggers.items():
        if trigger.working_folder:
            yield from _raided_folder("working_folder", reach_of(name, trigger.working_folder), takers)
        if trigger.download_to:
            yield from _raided_folder("download_to", reach_of(name, f"{trigger.download_to}/RUN_ID"), takers)


def _place(reach: Reach, real_paths: Mapping[str, str]) -> str:
    """Return one spelling for all the ways to name a trigger's root, with no `/` at its end."""
    url = places.url(reach.root)
    if url is None:
        return real_paths.get(reach.root, reach.root).rstrip("/")
    # Buckets of one name in two stores have nothing in common.
    endpoint = reach.trigger.s3.endpoint if reach.trigger.s3 and url.scheme == "s3" else None
    server = url.server.removesuffix(":22") + (endpoint or "").rstrip("/").replace("/", " ")
    return str(url._replace(server=server))


def _shared_files(reaches: list[Reach], takers: Watchers, keepers: Watchers) -> Iterator[str]:
    reported: set[str] = set()
    for reach in reaches:
        if reach.name in reported:
            continue
        meetings = chain(takers.meetings(reach), keepers.meetings(reach) if taking_key(reach) else ())
        meeting = next(meetings, None)
        if meeting:
            reported |= {meeting.outer.reach.name, meeting.inner.reach.name}
            yield _describe(meeting)


def _describe(meeting: Meeting) -> str:
    taker, other = meeting.inner, meeting.outer
    if not taking_key(taker.reach):
        taker, other = other, taker
    if taker.reach.trigger.type == other.reach.trigger.type == "control":
        cause = f'patterns: trigger "{other.reach.name}" could claim the same file'
    else:
        cause = f'{taking_key(taker.reach)}: takes away files that trigger "{other.reach.name}" also matches'
    roles = {"companions": 'a companion for "{}"', "folders": 'part of a folder for "{}"'}
    notes = [roles[each.part.role].format(each.reach.name) for each in (taker, other) if each.part.role in roles]
    example = f"{meeting.path} ({' and '.join(notes)})" if notes else meeting.path
    return f"triggers.{taker.reach.name}.{cause}, such as {example}; {_cure(meeting)}, or {_ONE_TRIGGER}"


def _cure(meeting: Meeting) -> str:
    """Name an exclusion that ends the overlap and leaves each trigger some files, if there is one."""
    outer, inner = meeting.outer, meeting.inner
    if outer.reach.is_dated or inner.reach.is_dated:
        return "give them folders or patterns that no name fits on any day"
    if meeting.below:
        return f'add "./{selection.escape(meeting.below)}/" to the exclude of "{outer.reach.name}"'
    # Where either could give way, `*.csv` is likelier to be the catch-all than `pay_*`.
    choices = sorted([(outer, inner), (inner, outer)], key=lambda pair: pair[1].pattern.startswith("*"))
    for wide, narrow in choices:
        if wide.part.role == "files" and _has_files_besides(wide, narrow.pattern):
            return f'add "{narrow.pattern}" to the exclude of "{wide.reach.name}"'
    if "folders" in (outer.part.role, inner.part.role):
        return 'give each its own folders, with patterns like "run_*/DONE" or with exclude'
    if "companions" in (outer.part.role, inner.part.role):
        return 'give each its own companions, like "{{ file.name }}.done"'
    return "give them patterns that share no name"


def _has_files_besides(party: Party, glob: str) -> bool:
    spec = party.part.scope.spec
    rest = scope_of(tuple(spec.patterns), (*spec.exclude, glob), spec.case_sensitive, spec.depth)
    return shared_path(rest, rest) is not None


def _cycles(triggers: Mapping[str, Trigger]) -> Iterator[str]:
    watchers: dict[str, list[str]] = {}
    for name, trigger in triggers.items():
        for path in trigger.path:
            watchers.setdefault(path, []).append(name)

    @cache
    def selection_of(name: str) -> Selection:
        return Selection(triggers[name].spec)

    for first in triggers:
        way = _way_of_a_file(first, triggers, watchers, selection_of)
        if len(way) > 2 and way[-1] == first == min(way):
            yield f"triggers.{first}.on_success: files would go round for ever: {' -> '.join(way)}; end the chain"


def _way_of_a_file(
    first: str,
    triggers: Mapping[str, Trigger],
    watchers: Mapping[str, list[str]],
    selection_of: Callable[[str], Selection],
) -> list[str]:
    """Follow an example file through its moves after success, until it rests or comes to a trigger again."""
    way = [first]
    while way[-1] not in way[:-1] and triggers[way[-1]].on_success.move:
        move = triggers[way[-1]].on_success
        candidates = watchers.get(move.resolve(move.target), [])
        files = examples(triggers[first].spec) if candidates else []
        taker = next((name for name in candidates if any(map(selection_of(name).wants, files))), None)
        if taker is None:
            break
        way.append(taker)
    return way


def _raided_folder(key: str, claimed: Reach, takers: Watchers) -> Iterator[str]:
    meeting = next(takers.meetings(claimed), None)
    if meeting:
        other = meeting.outer if meeting.inner.reach is claimed else meeting.inner
        way_out = ", and hand files on with on_success" if key == "working_folder" else ""
        yield (
            f'triggers.{claimed.name}.{key}: trigger "{other.reach.name}" would take files out of it before '
            f"their jobs have run, such as {names.split(meeting.path)[1]}; choose another folder{way_out}"
        )
