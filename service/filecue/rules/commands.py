"""Command lines in which file names stay data."""

import os
import re
from collections.abc import Iterator, Sequence

from filecue.rules.templates import Context, Escape, template

_ALL_FILES = re.compile(r"\{\{\s*files\s*\}\}")
_COMPANIONS = re.compile(r"\{\{\s*file\.companions\s*\}\}")

# Programs that run one of their arguments as code: the option that announces it.
_SCRIPT_OPTIONS = {
    r"(a|ba|da|k|mk|z|c|tc|fi)?sh|su|runuser|flock": r"-[a-zA-Z]*c[a-zA-Z]*|--command",
    r"(python|pypy)[\d.]*": r"-[a-zA-Z]*c",
    r"perl|ruby|lua|Rscript|osascript": r"-[a-zA-Z]*[eE]",
    r"node|nodejs": r"-e|-p|-pe|--eval|--print",
    r"php": r"-r",
    r"pwsh": r"(?i:-c|-command)",
    r"psql": r"-c|--command",
    r"mysql|mariadb": r"-e|--execute",
}
_HAVE_OPERANDS = {"su", "runuser", "flock", "psql", "mysql", "mariadb"}
_TAKES_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|-[WX]|--(rc|init-)file")


def scripts(command: Sequence[str]) -> Iterator[int]:
    """The positions of the arguments that a shell or another interpreter would run as code."""
    for start, word in enumerate(command):
        program = os.path.basename(word)
        if program == "ssh":
            yield from _after_host(command, start)
        for programs, option in _SCRIPT_OPTIONS.items():
            if re.fullmatch(programs, program):
                yield from _after_option(command, start, option, program in _HAVE_OPERANDS)


def _after_option(command: Sequence[str], start: int, option: str, has_operands: bool) -> Iterator[int]:
    announced = False
    for position in range(start + 1, len(command)):
        word = command[position]
        if re.fullmatch(option, word):
            announced = True
        elif re.match(f"(?:{option})[= ]", word):
            yield position
        elif word.startswith(("-", "+")) or _is_option_value(command[position - 1], option):
            continue
        elif announced:
            yield position
            return
        elif not has_operands:
            return


def _is_option_value(before: str, option: str) -> bool:
    return bool(_TAKES_VALUE.fullmatch(before)) and not re.fullmatch(option, before)


def _after_host(command: Sequence[str], start: int) -> Iterator[int]:
    """ssh joins all that follows the host into a script for the remote shell."""
    for position in range(start + 1, len(command)):
        if not (command[position].startswith("-") or re.fullmatch("-[bcDEeFIiJLlmOopRSWw]", command[position - 1])):
            yield from range(position + 1, len(command))
            return


def render(command: Sequence[str], context: Context, escape: Escape | None = None) -> list[str]:
    words: list[str] = []
    for text in command:
        if "{" in text and _ALL_FILES.fullmatch(text):
            words += map(escape or str, map(str, context.files))
            continue
        if "{" in text and _COMPANIONS.fullmatch(text):
            words += ((escape or str)(str(companion)) for file in context.files for companion in file["companions"])
            continue
        word = template(text, escape).render(context)
        if word.startswith("-") and "--" not in words and _is_from_name(text, word, context):
            word = "./" + word
        words.append(word)
    return words


def _is_from_name(text: str, word: str, context: Context) -> bool:
    source = template(text)
    if source.fixed_start or not source.variables & {"file", "files", "run"}:
        return False
    # A template can also choose between options of its own: `{{ '-v' if file.size else '-q' }}`.
    if re.search(r"""['"}]-""", text):
        return any(word.startswith((file["stem"], file["relative"])) for file in context.files)
    return True
