"""Templates: Jinja2 in a sandbox, one argument or value at a time."""

import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any

from jinja2 import StrictUndefined, TemplateError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from filecue.rules.spelling import suggest

FILE_NAME = "%FileName%"
FILE_FIELDS = ("path", "name", "stem", "suffix", "dir", "relative", "size", "modified", "sha256", "event")
_FIELDS = {"file": FILE_FIELDS, "run": ("id", "trigger", "job", "attempt", "params", "files")}
_VARIABLES = ("file", "files", "params", "run", "trigger", "now")
_FILE_NAME_VARIABLE = "_file_name"
_PLACEHOLDER = re.compile(rf"\{{[{{%]|{FILE_NAME}")
_ONE_FIELD = re.compile(r"\{\{\s*file\.(\w+)\s*\}\}")

_jinja = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    # `${#name}` is shell, not the start of a comment.
    comment_start_string="\0#",
    comment_end_string="#\0",
    finalize=lambda value: "" if value is None else value,
)


class RenderError(ValueError):
    pass


class FileView(dict[str, Any]):
    """A file as templates see it. On its own it renders as its path."""

    def __init__(self, described: Mapping[str, Any]) -> None:
        folder, _, name = described["path"].rpartition("/")
        stem, suffix = os.path.splitext(name)
        super().__init__(described, name=name, stem=stem, suffix=suffix, dir=folder or "/")

    def __str__(self) -> str:
        return str(self["path"])


class Context:
    """What templates can see of a described run."""

    def __init__(self, run: Mapping[str, Any], now: float) -> None:
        self.run = run
        self.file_name = "\n".join([file["path"] for file in run["files"]])
        self._now = now

    @cached_property
    def files(self) -> list[FileView]:
        return [FileView(file) for file in self.run["files"]]

    @cached_property
    def variables(self) -> dict[str, Any]:
        return {
            "file": self.files[0],
            "files": self.files,
            "params": self.run["params"],
            "run": self.run,
            "trigger": self.run["trigger"],
            "now": datetime.fromtimestamp(self._now, UTC),
            _FILE_NAME_VARIABLE: self.file_name,
        }


class Template:
    def __init__(self, text: str) -> None:
        self.text = text
        self.fixed_start = _PLACEHOLDER.split(text, maxsplit=1)[0]
        self.variables: frozenset[str] = frozenset()
        # The keys of `params` that it reads without a fallback.
        self.params: frozenset[str] = frozenset()
        field = _ONE_FIELD.fullmatch(text)
        self._field = field[1] if field else None
        self._compiled = None
        if self.fixed_start != text:
            try:
                tree = _jinja.parse(text.replace(FILE_NAME, f"{{{{ {_FILE_NAME_VARIABLE} }}}}"))
                self._check(tree)
                self._compiled = _jinja.from_string(tree)
            except TemplateError as error:
                raise ValueError(
                    f"bad template: {error}; to keep braces as they are, write {{% raw %}}…{{% endraw %}}"
                ) from None

    def render(self, context: Context, file: FileView | None = None) -> str:
        if self._compiled is None:
            return self.text
        if not file and "file" in self.variables and len(context.run["files"]) != 1:
            raise RenderError("a template uses {{ file }}, and this run is a batch; use {{ files }}")
        if self._field:
            described = file or context.run["files"][0]
            value = (described if self._field in described else context.files[0])[self._field]
            return "" if value is None else str(value)
        try:
            return self._compiled.render(context.variables | {"file": file} if file else context.variables)
        except Exception as error:  # An expression can raise anything, and must fail only its own run.
            raise RenderError(f"a template can't be rendered: {error}") from None

    def _check(self, tree: nodes.Template) -> None:
        self.variables = frozenset(meta.find_undeclared_variables(tree))
        for name in sorted(self.variables - {*_VARIABLES, _FILE_NAME_VARIABLE}):
            way_out = suggest(name, _VARIABLES, f"; there are {', '.join(_VARIABLES)}")
            raise ValueError(f'no template variable "{name}"{way_out}')
        params = set()
        for node in tree.find_all(nodes.Getattr):
            if not (isinstance(node.node, nodes.Name) and node.node.name in self.variables):
                continue
            owner = node.node.name
            if owner == "params" and not hasattr(dict, node.attr):
                params.add(node.attr)
            elif node.attr not in _FIELDS.get(owner, (node.attr,)):
                way_out = suggest(node.attr, _FIELDS[owner], f"; there are {', '.join(_FIELDS[owner])}")
                raise ValueError(f'{owner} has no "{node.attr}"{way_out}')
        if not any(tree.find_all((nodes.Filter, nodes.Test, nodes.If, nodes.CondExpr))):
            self.params = frozenset(params)


@cache
def template(text: str) -> Template:
    return Template(text)
