"""Checks for triggers that would take each other's files, or pass them round for ever."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice

from filecue.config.triggers import Trigger
from filecue.rules import names
from filecue.rules.selection import Selection, blends, examples

_PART = 'give them different patterns, or use one trigger with job = ["first", "second"]'


class _Party:
    """A trigger with what the checks ask of it again and again, once for each other trigger on its folder."""

    def __init__(self, name: str, trigger: Trigger) -> None:
        self.name, self.trigger = name, trigger
        # The key by which it takes files away.
        self.takes = next((key for key, disposal in trigger.disposals.items() if disposal.kind), None)
        if trigger.working_folder:
            self.takes = "working_folder"
        # Such a one loses nothing to a trigger that removes files.
        self.only_sees_deletions = set(trigger.events) == {"deleted"}

    @cached_property
    def selection(self) -> Selection:
        return Selection(self.trigger.spec)

    @cached_property
    def examples(self) -> list[str]:
        return examples(self.trigger.spec)


# By the folder that they watch.
_Watchers = Mapping[str, list[_Party]]


def rivalries(triggers: Mapping[str, Trigger]) -> Iterator[str]:
    """Of each kind, at most one problem for a trigger."""
    parties = [_Party(name, trigger) for name, trigger in triggers.items() if trigger.type != "condition"]
    watchers: dict[str, list[_Party]] = {}
    for party in parties:
        for path in party.trigger.path:
            watchers.setdefault(path, []).append(party)
    for check in (_shared_files, _cycle, _raided_working_folder):
        for party in parties:
            yield from islice(check(party, watchers), 1)


def _at_or_above(path: str, watchers: _Watchers) -> Iterator[tuple[_Party, str]]:
    """Those that watch this folder or one that holds it, each with the way down from there."""
    folder = path
    while folder:
        yield from ((party, path[len(folder) + 1 :]) for party in watchers.get(folder, ()))
        folder = names.split(folder)[0]


def _shared_files(inner: _Party, watchers: _Watchers) -> Iterator[str]:
    for path in inner.trigger.path:
        for outer, below in _at_or_above(path, watchers):
            is_new_pair = outer is not inner if below else outer.name < inner.name
            if is_new_pair and (problem := _rivalry(outer, inner, below)):
                yield problem


def _rivalry(outer: _Party, inner: _Party, below: str) -> str | None:
    if not (outer.takes or inner.takes) or outer.only_sees_deletions or inner.only_sees_deletions:
        return None
    tried = outer.examples + inner.examples
    if both_claim := outer.trigger.type == inner.trigger.type == "control":
        tried += blends(outer.selection.spec, inner.selection.spec)
    inners = filter(inner.selection.is_lead, tried)
    shared = (each for each in inners if outer.selection.is_lead(names.join(below, each)))
    if (example := next(shared, None)) is None:
        return None
    taker, other = (outer, inner) if outer.takes else (inner, outer)
    if both_claim:
        cause = f'patterns: trigger "{other.name}" could claim the same file, such as {example}'
    else:
        cause = f'{taker.takes}: takes away files that trigger "{other.name}" also matches'
    return f"triggers.{taker.name}.{cause}; {_PART}"


def _cycle(first: _Party, watchers: _Watchers) -> Iterator[str]:
    """Follow an example file through its moves after success, to see whether it comes back."""
    chain = [first]
    while chain[-1] not in chain[:-1] and (move := chain[-1].trigger.on_success).move:
        takers = watchers.get(move.resolve(move.target), [])
        taker = next((each for each in takers if any(map(each.selection.wants, first.examples))), None)
        if taker is None:
            break
        chain.append(taker)
    way = [each.name for each in chain]
    if len(way) > 2 and way[-1] == first.name == min(way):
        yield f"triggers.{first.name}.on_success: files would go round for ever: {' -> '.join(way)}; end the chain"


def _raided_working_folder(party: _Party, watchers: _Watchers) -> Iterator[str]:
    for other, below in _at_or_above(party.trigger.working_folder or "", watchers):
        claimed = (names.join(below, each) for each in party.examples)
        if other is not party and other.takes and any(map(other.selection.wants, claimed)):
            yield (
                f'triggers.{party.name}.working_folder: trigger "{other.name}" would take files out of it before '
                "their jobs have run; choose another folder, and hand files on with on_success"
            )
