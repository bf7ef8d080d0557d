"""Checks for triggers that would take each other's files, or pass them round for ever."""

from collections.abc import Iterator, Mapping

from filecue.config.triggers import Trigger
from filecue.rules import names
from filecue.rules.selection import Selection, blends, examples

_PART = 'give them different patterns, or use one trigger with job = ["first", "second"]'


def rivalries(triggers: Mapping[str, Trigger]) -> Iterator[str]:
    yield from _between_triggers(triggers)
    yield from _cycles(triggers)
    yield from _working_folders(triggers)


def _watchers(triggers: Mapping[str, Trigger]) -> dict[str, list[str]]:
    watchers: dict[str, list[str]] = {}
    for name, trigger in triggers.items():
        for path in trigger.path if trigger.type != "condition" else ():
            watchers.setdefault(path, []).append(name)
    return watchers


def _between_triggers(triggers: Mapping[str, Trigger]) -> Iterator[str]:
    watchers = _watchers(triggers)
    for path, inner_names in watchers.items():
        folder = path
        while folder:
            for outer in watchers.get(folder, ()):
                for inner in inner_names:
                    if outer < inner or (folder != path and outer != inner):
                        yield from _rivalry(triggers, outer, inner, path[len(folder) + 1 :])
            folder = names.split(folder)[0]


def _cycles(triggers: Mapping[str, Trigger]) -> Iterator[str]:
    """Follow an example file through its moves after success, to see whether it comes back."""
    watchers = _watchers(triggers)
    for name, trigger in triggers.items():
        chain = [name]
        while chain[-1] not in chain[:-1] and (move := triggers[chain[-1]].on_success).move:
            takers = watchers.get(move.resolve(move.target), [])
            taker = next(
                (each for each in takers if any(map(Selection(triggers[each].spec).wants, examples(trigger.spec)))),
                None,
            )
            if taker is None:
                break
            chain.append(taker)
        if len(chain) > 2 and chain[-1] == name == min(chain):
            yield f"triggers.{name}.on_success: files would go round for ever: {' -> '.join(chain)}; end the chain"


def _working_folders(triggers: Mapping[str, Trigger]) -> Iterator[str]:
    for name, trigger in triggers.items():
        for other_name, other in triggers.items() if trigger.working_folder else ():
            places = (names.relative_to(trigger.working_folder or "", path) for path in other.path)
            for below in (below for below in places if below is not None and other is not trigger and _takes(other)):
                if any(Selection(other.spec).wants(names.join(below, each)) for each in examples(trigger.spec)):
                    yield (
                        f'triggers.{name}.working_folder: trigger "{other_name}" would take files out of it before '
                        "their jobs have run; choose another folder, and hand files on with on_success"
                    )


def _takes(trigger: Trigger) -> str | None:
    """The key by which it takes files away."""
    if trigger.working_folder:
        return "working_folder"
    return next((key for key, disposal in trigger.disposals.items() if disposal.kind), None)


def _rivalry(triggers: Mapping[str, Trigger], outer: str, inner: str, below: str) -> Iterator[str]:
    pair = triggers[outer], triggers[inner]
    # A trigger that only waits for deletions loses nothing to one that removes files.
    if not any(map(_takes, pair)) or any(set(each.events) == {"deleted"} for each in pair):
        return
    name, other = (outer, inner) if _takes(pair[0]) else (inner, outer)
    wide, narrow = (Selection(each.spec) for each in pair)
    tried = examples(wide.spec) + examples(narrow.spec)
    if both_claim := all(each.type == "control" for each in pair):
        tried += blends(wide.spec, narrow.spec)
    for example in tried:
        if narrow.is_lead(example) and wide.is_lead(names.join(below, example)):
            if both_claim:
                yield (
                    f'triggers.{name}.patterns: trigger "{other}" could claim the same file, such as {example}; '
                    + _PART
                )
            else:
                yield (
                    f'triggers.{name}.{_takes(triggers[name])}: takes away files that trigger "{other}" also matches; '
                    + _PART
                )
            return
