"""Config errors that name the key, the cause and the way out. They never repeat a value that may be secret."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from filecue.config.destinations import Amqp, Nats, Webhook
from filecue.config.disposals import Disposal
from filecue.config.jobs import Job
from filecue.config.kubernetes import Kubernetes
from filecue.config.mail import Email, Notify, Smtp
from filecue.config.models import Settings
from filecue.config.s3 import S3
from filecue.config.sftp import Jump, Sftp
from filecue.config.times import Calendar, Expect, Window
from filecue.config.trigger_keys import Batch
from filecue.config.triggers import Trigger
from filecue.rules.spelling import nearest, suggest

_MOST_EXPLAINED = 200
_MISSING = {"path": "name the folder to watch", "job": "name the job to start, as defined under [jobs.NAME]"}
_EXAMPLES: dict[type[BaseModel] | None, str] = {
    Window: '{ from = "08:00", to = "17:00" }',
    Calendar: '{ holidays = "DE" }',
    Expect: '{ by = "09:00" }',
}
_EXPECTED = {
    "bool": "true or false",
    "int": "a whole number",
    "string": "text in quotes",
    "dict": "a table",
    "model": "a table",
    "tuple": "a list",
    "invalid-json-value": "text, a number, true or false; put dates in quotes",
}
_TABLES: dict[object, dict[str, type[BaseModel]]] = {
    "jobs": {
        "kubernetes": Kubernetes,
        "webhook": Webhook,
        "nats": Nats,
        "amqp": Amqp,
        "email": Email,
        "notify": Notify,
    },
    "triggers": {"sftp": Sftp, "s3": S3, "notify": Notify},
}
# The keys of triggers and jobs, and those by which a table is recognised as one.
_OF_BOTH = {*Trigger.model_fields, *Job.model_fields}
_SIGNS_OF = {"triggers": {"path", "job"}, "jobs": {"command", "python", "webhook", "kubernetes"}}


class ConfigError(Exception):
    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(dict.fromkeys(problems))
        super().__init__("\n".join(self.problems))


def model_at(location: Sequence[str | int]) -> type[BaseModel] | None:
    """The model whose keys stand in the table at `location`; None where the keys are the user's own."""
    match location:
        case []:
            return Settings
        case ["triggers", _]:
            return Trigger
        case ["jobs", _]:
            return Job
        case ["smtp"]:
            return Smtp
        case ["jobs" | "triggers" as kind, _, str(key)] if key in _TABLES[kind]:
            return _TABLES[kind][key]
        case ["triggers", _, "sftp", "jump"]:
            return Jump
        case ["triggers", _, "batch"]:
            return Batch
        case ["triggers", _, "on_success" | "on_failure"]:
            return Disposal
        case ["triggers", _, "expect"]:
            return Expect
        case ["triggers", _, "windows", _]:
            return Window
        case (
            ["triggers", _, "calendar"]
            | ["triggers", _, "expect", "calendar"]
            | ["triggers", _, "windows", _, "calendar"]
        ):
            return Calendar
    return None


def keys_of(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def key_at(location: Sequence[str | int]) -> str:
    """Spell a location as messages do: `jobs.load.command[1]`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location if part != "[key]")[1:]


def _misplaced_table(table: Sequence[str | int], key: str, value: object) -> str | None:
    """Explain a heading like `[job.load]`, `[load]` or `[triggers.a.jobs.load]`."""
    if isinstance(value, list) and value:
        value = value[0]
    if not isinstance(value, dict) or (table and key not in ("jobs", "triggers")):
        return None
    kind = nearest(key, ("jobs", "triggers"))
    if kind:
        name = next((name for name, item in value.items() if isinstance(item, dict) and name not in _OF_BOTH), "NAME")
        return f"unknown table; write its heading as [{kind}.{name}]"
    if nearest(key, keys_of(Settings)) or key in _OF_BOTH:
        return None
    for kind, signs in _SIGNS_OF.items():
        if signs & value.keys():
            return f"unknown table; write its heading as [{kind}.{key}]"
        for name, item in value.items():
            if isinstance(item, dict) and signs & item.keys():
                return f"unknown table; write its heading as [{kind}.{name}]"
    return None


def _not_by_name(location: Sequence[str | int], value: object) -> str | None:
    """Explain `[[jobs]]`, `[[jobs.load]]`, and keys that stand directly under `[jobs]`."""
    if location[0] not in ("jobs", "triggers") or len(location) > 2:
        return None
    if len(location) == 2 and location[1] in _OF_BOTH:
        return f"stands directly under [{location[0]}]; give the table a name, as in [{location[0]}.NAME]"
    if isinstance(value, list):
        name = location[1] if len(location) == 2 else "NAME"
        return f"must be a table, and no list; write its heading as [{location[0]}.{name}], in single brackets"
    return None


def unknown_key(table: Sequence[str | int], key: str) -> str:
    model = model_at(table)
    known = keys_of(model) if model else []
    # A trigger's `jobs` is its `job` with a slip, and not the top level's table.
    for meant in (key.removesuffix("s"), f"{key}s"):
        if meant in known:
            return f'unknown key; did you mean "{meant}"?'
    if model is Job and key in ("trigger", "triggers"):
        return 'unknown key; it is the trigger that names its job, with job = "NAME"'
    homes: dict[type[BaseModel], str] = {
        Trigger: "under [triggers.NAME]",
        Job: "under [jobs.NAME]",
        Kubernetes: "under a job's kubernetes",
        Window: "in one of a trigger's windows",
        Calendar: "in a calendar",
        Expect: "in a trigger's expect",
    }
    if model is Email and key in keys_of(Smtp):
        return "unknown key here; it belongs in the top-level smtp"
    for other, home in homes.items():
        if key in keys_of(other):
            return f"unknown key here; it belongs {home}"
    if key in Settings.model_fields:
        return "unknown key here; it belongs at the top of the file, above the first table"
    return "unknown key" + suggest(key, known, f"; the keys here are {', '.join(known)}")


def explain(error: ValidationError) -> Iterator[str]:
    errors = error.errors()
    for details in errors[:_MOST_EXPLAINED]:
        location = details["loc"]
        # A list whose only item is bad also counts as empty.
        if details["type"] == "too_short" and any(other["loc"][:-1] == location for other in errors):
            continue
        if location[2:4] == ("kubernetes", "manifest"):
            # pydantic names the kind of each level of a JSON value.
            location = tuple(part for part in location if part not in ("dict", "list"))
        yield f"{key_at(location)}: {_cause(details)}"
    if len(errors) > _MOST_EXPLAINED:
        yield f"there are {len(errors) - _MOST_EXPLAINED:,} more problems like these; is this the config file?"


def _cause(details: ErrorDetails) -> str:
    kind, location = details["type"], details["loc"]
    if kind == "extra_forbidden":
        table, key = location[:-1], str(location[-1])
        return _misplaced_table(table, key, details["input"]) or unknown_key(table, key)
    if kind in ("dict_type", "model_type") and (cause := _not_by_name(location, details["input"])):
        return cause
    if kind == "string_type" and location[::2] == ("triggers", "job") and isinstance(details["input"], dict):
        return 'must be a job\'s name, as in job = "load"; define that job under [jobs.load]'
    if kind == "missing":
        way_out = _MISSING.get(str(location[-1])) if model_at(location[:-1]) is Trigger else None
        return f"missing; {way_out or 'it is required'}"
    if kind == "value_error":
        return str(details["ctx"]["error"])
    if kind == "string_pattern_mismatch":
        return 'not a name in Kubernetes; those have lower-case letters, digits, "-" and "."'
    if kind in ("too_short", "string_too_short"):
        return "can't be empty"
    if kind == "model_type" and (example := _EXAMPLES.get(model_at(location))):
        return f"must be a table, like {example}"
    if kind != "string_unicode" and (expected := _EXPECTED.get(kind.partition("_")[0])):
        return f"must be {expected}"
    return details["msg"].replace("Input should be", "must be").replace("'", '"')
