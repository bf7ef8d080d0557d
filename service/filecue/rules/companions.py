"""The templated globs that name a file's companions, and the index that pairs them with files."""

import re
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain, takewhile
from typing import Any, NamedTuple

from filecue.rules import names, selection
from filecue.rules.templates import Context, template

_PLACEHOLDER = re.compile(r"(\{\{.*?\}\})", re.DOTALL)
_WILDCARD = re.compile(r"[*?\[\]{}\\]")
_FIELDS = ("name", "stem", "suffix")


class Anchor(NamedTuple):
    """How the paths that may match begin or, `backwards`, how their names end."""

    backwards: bool
    text: str


class Wanted(NamedTuple):
    """One requirement of one file."""

    # The glob as a person would read it.
    label: str
    anchor: Anchor
    matches: Callable[[str], object]
    # It holds a placeholder, so what it matches belongs to this file in particular.
    particular: bool
    # As `matches`, to the letter.
    matches_exactly: Callable[[str], object]


def check(text: str) -> str:
    """Raises ValueError for a template that can't name companions."""
    if "{%" in text or "%FileName%" in text:
        raise ValueError('takes {{ … }} placeholders only, like "{{ file.name }}.done"')
    used = template(text).variables - {"file", "params", "trigger"}
    fields = set(re.findall(r"\bfile\.(\w+)", "".join(_PLACEHOLDER.findall(text)))) - {*_FIELDS}
    if used or fields or re.search(r"\{\{\s*file\s*\}\}", text):
        raise ValueError(
            "is relative to the file's own folder, and can use file.name, file.stem, file.suffix, params and "
            'trigger, like "{{ file.name }}.done"'
        )
    if ".." in text.split("/"):
        raise ValueError("can't leave the file's folder")
    return text


def shape(text: str) -> str:
    """A glob for whatever could be such a companion of any file."""
    glob = re.sub(r"\*?(?:\0\*?)+", "*", _PLACEHOLDER.sub("\0", text.removeprefix("./")))
    return f"**/{glob}" if "/" in glob else glob


def _backwards(path: str) -> str:
    folder, name = names.split(path)
    return f"{folder}/{name[::-1]}"


class Pairing:
    """Finds a file's companions, and a companion's files, without going through all that wait."""

    def __init__(self, *, case_sensitive: bool) -> None:
        self._case_sensitive = case_sensitive
        # By folder.
        self._present: dict[str, set[str]] = {}
        # By direction: (key, path) in order. Each is built when it is first asked for.
        self._sorted: dict[bool, list[tuple[str, str]]] = {}
        self._wants: dict[str, list[Wanted]] = {}
        self._wanting: dict[Anchor, set[str]] = {}
        self._lengths: Counter[tuple[bool, int]] = Counter()

    def key(self, text: str) -> str:
        return text if self._case_sensitive else selection.fold(text).casefold()

    def requirement(self, text: str, path: str, trigger: str, params: Mapping[str, Any]) -> Wanted:
        """What `text` asks of the file at `path`. Raises RenderError."""
        context = Context({"files": [{"path": f"/{path}"}], "params": params, "trigger": trigger}, 0)
        parts = _PLACEHOLDER.split(text.removeprefix("./"))
        values = [template(part).render(context) if number % 2 else part for number, part in enumerate(parts)]
        folder, label = names.split(path)[0], "".join(values)
        home, particular = names.join(folder, ""), len(parts) > 1
        wild = [number for number in range(0, len(parts), 2) if _WILDCARD.search(parts[number])]
        if not wild:
            key = self.key(home + label)
            return Wanted(
                label,
                Anchor(False, key),
                lambda other: other.startswith(home) and self.key(other) == key,
                particular,
                lambda other: other == home + label,
            )

        start = "".join(values[: wild[0]]) + _WILDCARD.split(parts[wild[0]])[0]
        end = _WILDCARD.split(parts[wild[-1]])[-1] + "".join(values[wild[-1] + 1 :])
        if wild[0] == 0 and wild[-1] < len(parts) - 1 and "/" not in label:
            anchor = Anchor(True, _backwards(self.key(names.join(folder, end))))
        else:
            anchor = Anchor(False, self.key(names.join(folder, start)))
        glob = "".join(selection.escape(value) if number % 2 else value for number, value in enumerate(values))
        match = selection.matcher(glob, self._case_sensitive)
        return Wanted(
            label,
            anchor,
            lambda other: other.startswith(home) and match(other[len(home) :]),
            particular,
            lambda other: other.startswith(home) and selection.matcher(glob, True)(other[len(home) :]),
        )

    def has_twin(self, path: str) -> bool:
        """Whether a file is present beside this one whose name differs only in case or Unicode form."""
        key, folder = self.key(path), names.split(path)[0]
        alike = takewhile(lambda other: self.key(other) == key, self._anchored(Anchor(False, key)))
        return any(other != path and names.split(other)[0] == folder for other in alike)

    def inside(self, folder: str) -> Collection[str]:
        """The files that are present in this very folder."""
        return self._present.get(folder, ())

    def below(self, folder: str) -> list[str]:
        """The files that are present in a subfolder, at any depth."""
        home = f"{folder}/"
        return [path for path in self._anchored(Anchor(False, self.key(home))) if path.startswith(home)]

    def add(self, path: str) -> None:
        present = self._present.setdefault(names.split(path)[0], set())
        if path not in present:
            present.add(path)
            for backwards, entries in self._sorted.items():
                insort(entries, self._entry(path, backwards))

    def remove(self, path: str) -> None:
        folder = names.split(path)[0]
        if path in self.inside(folder):
            self._present[folder].remove(path)
            if not self._present[folder]:
                del self._present[folder]
            for backwards, entries in self._sorted.items():
                del entries[bisect_left(entries, self._entry(path, backwards))]

    def find(self, wanted: Wanted) -> list[str]:
        return list(filter(wanted.matches, self._anchored(wanted.anchor)))

    def wants_of(self, path: str) -> list[Wanted] | None:
        return self._wants.get(path)

    def want(self, path: str, wants: list[Wanted]) -> None:
        self._wants[path] = wants
        for anchor in {wanted.anchor for wanted in wants}:
            self._wanting.setdefault(anchor, set()).add(path)
            self._lengths[anchor.backwards, len(anchor.text)] += 1

    def unwant(self, path: str) -> None:
        for anchor in {wanted.anchor for wanted in self._wants.pop(path, ())}:
            self._wanting[anchor].remove(path)
            if not self._wanting[anchor]:
                del self._wanting[anchor]
            self._lengths -= {(anchor.backwards, len(anchor.text)): 1}

    def wanting(self, path: str) -> set[str]:
        """The files that may have this one as a companion."""
        keys = {backwards: self._entry(path, backwards)[0] for backwards in (False, True)}
        anchors = (Anchor(backwards, keys[backwards][:length]) for backwards, length in self._lengths)
        return {lead for anchor in anchors for lead in self._wanting.get(anchor, ())}

    def _entry(self, path: str, backwards: bool) -> tuple[str, str]:
        return _backwards(self.key(path)) if backwards else self.key(path), path

    def _anchored(self, anchor: Anchor) -> Iterator[str]:
        if anchor.backwards not in self._sorted:
            present = chain.from_iterable(self._present.values())
            self._sorted[anchor.backwards] = sorted(self._entry(path, anchor.backwards) for path in present)
        entries = self._sorted[anchor.backwards]
        position = bisect_left(entries, (anchor.text, ""))
        while position < len(entries) and entries[position][0].startswith(anchor.text):
            yield entries[position][1]
            position += 1
