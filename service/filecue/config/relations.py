"""Checks that span several keys, triggers or jobs."""

from collections.abc import Collection, Iterator, Mapping
from itertools import permutations

from filecue.config.models import Job, Trigger
from filecue.rules import names
from filecue.rules.selection import Selection, examples
from filecue.rules.spelling import suggest
from filecue.rules.templates import template


def unknown_jobs(trigger: str, wanted: Collection[str], jobs: Collection[str]) -> Iterator[str]:
    for job in wanted:
        if job not in jobs:
            way_out = suggest(job, jobs, "; define it under [jobs.NAME]")
            yield f'triggers.{trigger}.job: no job "{job}"{way_out}'


def conflicts(triggers: Mapping[str, Trigger], jobs: Mapping[str, Job]) -> Iterator[str]:
    for name, trigger in triggers.items():
        yield from (f"triggers.{name}.{problem}" for problem in _within_trigger(trigger))
        for job in trigger.job:
            if job in jobs:
                yield from _with_job(name, trigger, job, jobs[job])
    yield from _between_triggers(triggers)
    yield from _cycles(triggers)


def _within_trigger(trigger: Trigger) -> Iterator[str]:
    if len(set(trigger.job)) < len(trigger.job):
        yield "job: names a job twice; each job runs once for a file"
    if not trigger.recursive:
        if trigger.max_depth:
            yield "max_depth: has no effect without recursive = true"
        if any("/" in each.removeprefix("./").removeprefix("**/") for each in trigger.patterns):
            yield 'patterns: a pattern with "/" looks into subfolders of path; set recursive = true, or drop the folder'
    selection = Selection(trigger.spec)
    for outer, inner in permutations(trigger.path, 2):
        below = names.relative_to(inner, outer)
        if below is not None and selection.enters(below):
            yield f"path: {inner} is already watched as part of {outer}; list it once"
    for key, disposal in trigger.disposals.items():
        if disposal.move and disposal.resolve(disposal.target) in trigger.path:
            yield f'{key}: moves files into the trigger\'s own path; choose another folder, or "timestamp"'


def _with_job(name: str, trigger: Trigger, job_name: str, job: Job) -> Iterator[str]:
    params = job.params | trigger.params
    many_files = trigger.batch is not None and trigger.batch.max_files > 1
    templates = {f"jobs.{job_name}.{key}": text for key, text in job.templates.items()}
    for key, text in templates.items():
        if many_files and "file" in template(text).variables:
            yield f'{key}: trigger "{name}" gives this job a batch, which has no one file; use {{{{ files }}}}'
    if job_name == trigger.job[-1]:
        templates[f"triggers.{name}.on_success"] = trigger.on_success.target
    templates[f"triggers.{name}.on_failure"] = trigger.on_failure.target
    for key, text in templates.items():
        for param in sorted(template(text).params - params.keys()):
            way_out = suggest(param, params, f"; add it to jobs.{job_name}.params or triggers.{name}.params")
            yield f'{key}: no param "{param}"{way_out}'


def _watchers(triggers: Mapping[str, Trigger]) -> dict[str, list[str]]:
    watchers: dict[str, list[str]] = {}
    for name, trigger in triggers.items():
        for path in trigger.path:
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


def _rivalry(triggers: Mapping[str, Trigger], outer: str, inner: str, below: str) -> Iterator[str]:
    takers = [
        (name, key, other)
        for name, other in ((outer, inner), (inner, outer))
        for key, disposal in triggers[name].disposals.items()
        # A trigger that only waits for deletions loses nothing to one that removes files.
        if disposal.kind and all(set(triggers[each].events) != {"deleted"} for each in (outer, inner))
    ]
    if not takers:
        return
    wide, narrow = Selection(triggers[outer].spec), Selection(triggers[inner].spec)
    for example in examples(wide.spec) + examples(narrow.spec):
        if narrow.wants(example) and wide.wants(names.join(below, example)):
            name, key, other = takers[0]
            yield (
                f'triggers.{name}.{key}: takes away files that trigger "{other}" also matches; '
                'give them different patterns, or use one trigger with job = ["first", "second"]'
            )
            return
