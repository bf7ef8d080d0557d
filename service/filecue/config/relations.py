"""Checks that span several triggers or jobs."""

from collections.abc import Collection, Iterator, Mapping

from filecue.config.coherence import incoherences
from filecue.config.jobs import Job
from filecue.config.triggers import Trigger
from filecue.rules import names
from filecue.rules.conditions import OF_EACH_FILE
from filecue.rules.selection import Selection, blends, examples
from filecue.rules.spelling import suggest
from filecue.rules.templates import template

_PART = 'give them different patterns, or use one trigger with job = ["first", "second"]'


def unknown_jobs(key: str, wanted: Collection[str], jobs: Collection[str]) -> Iterator[str]:
    for job in wanted:
        if job not in jobs:
            way_out = suggest(job, jobs, "; define it under [jobs.NAME]")
            yield f'triggers.{key}: no job "{job}"{way_out}'


def conflicts(triggers: Mapping[str, Trigger], jobs: Mapping[str, Job]) -> Iterator[str]:
    for name, trigger in triggers.items():
        yield from (f"triggers.{name}.{problem}" for problem in incoherences(trigger))
        for job in trigger.job:
            if job in jobs:
                yield from _with_job(name, trigger, job, jobs[job])
        yield from _without_files(name, trigger, jobs)
    yield from _between_triggers(triggers)
    yield from _cycles(triggers)
    yield from _working_folders(triggers)


def _with_job(name: str, trigger: Trigger, job_name: str, job: Job) -> Iterator[str]:
    params = job.params | trigger.params
    many_files = trigger.batch is not None and trigger.batch.max_files > 1
    templates = {f"jobs.{job_name}.{key}": text for key, text in job.templates.items()}
    for key, text in templates.items():
        if many_files and "file" in template(text).variables:
            yield f'{key}: trigger "{name}" gives this job a batch, which has no one file; use {{{{ files }}}}'
        elif trigger.check not in (None, *OF_EACH_FILE) and "file" in template(text).variables:
            yield f'{key}: trigger "{name}" checks {trigger.check}, which has no one file; use {{{{ files }}}}'
        if trigger.type != "condition" and (measured := template(text).measured):
            yield f'{key}: only a condition has run.{min(measured)}, and trigger "{name}" is none'
    if job_name == trigger.job[0]:
        templates |= {f"triggers.{name}.requires": " ".join(trigger.companions)}
    if job_name == trigger.job[-1]:
        templates[f"triggers.{name}.on_success"] = trigger.on_success.target
    templates[f"triggers.{name}.on_failure"] = trigger.on_failure.target
    for key, text in templates.items():
        for param in sorted(template(text).params - params.keys()):
            way_out = suggest(param, params, f"; add it to jobs.{job_name}.params or triggers.{name}.params")
            yield f'{key}: no param "{param}"{way_out}'


def mail_and_notices(
    triggers: Mapping[str, Trigger], jobs: Mapping[str, Job], job_names: Collection[str], *, has_smtp: bool
) -> Iterator[str]:
    way_out = 'sending mail needs the top-level smtp, like { host = "mail.example.com", from = "filecue@example.com" }'
    yield from (f"jobs.{name}.email: {way_out}" for name, job in jobs.items() if job.email and not has_smtp)
    notifies = {f"jobs.{name}.notify": job.notify for name, job in jobs.items()}
    notifies |= {f"triggers.{name}.notify": trigger.notify for name, trigger in triggers.items()}
    for key, notify in ((key, notify) for key, notify in notifies.items() if notify):
        if notify.to and not has_smtp:
            yield f"{key}.to: {way_out}"
        if not (notify.to or notify.jobs or key.startswith("jobs.")):
            yield f"{key}: names nobody; give to or jobs"
        for job in notify.jobs:
            if job not in job_names:
                yield f'{key}.jobs: no job "{job}"{suggest(job, job_names, "; define it under [jobs.NAME]")}'
            for where, text in jobs[job].templates.items() if job in jobs else ():
                if "file" in template(text).variables:
                    yield f"jobs.{job}.{where}: {key} starts this job with no file; use {{{{ run.notices }}}}"


def _without_files(name: str, trigger: Trigger, jobs: Mapping[str, Job]) -> Iterator[str]:
    starts_empty = any(window.run_empty for window in trigger.windows)
    for cause, started in (("on_missed", trigger.on_missed), ("run_empty", trigger.job if starts_empty else ())):
        for job in (job for job in started if job in jobs):
            for key, text in jobs[job].templates.items():
                if "file" in template(text).variables:
                    yield f'jobs.{job}.{key}: {cause} of "{name}" starts this job with no file; use {{{{ files }}}}'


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
