import pytest

from filecue.rules.conditions import Condition, Memory, Stillness, When, decide

COUNT = Condition("file_count", When(">=", 3, "files"))


def fired(condition, results):
    """Which of these checks fire, with a restart after each."""
    stored, found = None, ""
    for result in results:
        memory = Memory.resume(stored, condition, 0)
        fires, memory = (False, memory) if memory.ended else decide(condition, memory, result == "T")
        stored, found = memory.dump(), found + ("F" if fires else ".")
    return found


@pytest.mark.parametrize(
    ("comparator", "expected"),
    [("<", [2]), ("<=", [2, 3]), ("==", [3]), ("!=", [2, 4]), (">=", [3, 4]), (">", [4])],
)
def test_comparators(comparator, expected):
    assert list(filter(When.parse("file_count", f"{comparator} 3").holds, [2, 3, 4])) == expected


@pytest.mark.parametrize(
    ("check", "text", "amount", "unit"),
    [
        ("file_count", " >3 ", 3, "files"),
        ("file_size", "> 10", 10, "bytes"),
        ("file_size", "> 10MB", 10**7, "bytes"),
        ("used_space", "> 1.5 GiB", 1.5 * 2**30, "bytes"),
        ("free_space", "> 10Mi", 10 * 2**20, "bytes"),
        ("free_space", "> 2.5 %", 2.5, "percent"),
        ("file_age", "> 1h30m", 5400, "seconds"),
        ("file_age", "> 90", 90, "seconds"),
    ],
)
def test_units(check, text, amount, unit):
    assert When.parse(check, text) == (">", amount, unit)


@pytest.mark.parametrize(
    ("check", "text"),
    [
        *(("file_count", text) for text in ["3", "= 3", "=> 3", ">", "> -1", "> 1.5", "> 3MB"]),
        *(("free_space", text) for text in ["< 101%", "< nan%", "< -1%", "< 2h"]),
        ("file_size", "> 5%"),
        ("file_age", "> 10MB"),
    ],
)
def test_when_that_does_not_fit_its_check_is_refused_with_an_example(check, text):
    with pytest.raises(ValueError, match='like "'):
        When.parse(check, text)


def test_age_is_equal_for_a_whole_second():
    assert list(filter(When.parse("file_age", "== 2s").holds, [1.9, 2.0, 2.9, 3.0])) == [2.0, 2.9]


@pytest.mark.parametrize(
    ("keys", "results", "expected"),
    [
        ({}, "-TT-T", ".F..F"),
        ({"changed": True}, "-TT-T", ".FF.F"),
        ({"repeat": "every_check"}, "-TT-T", ".FF.F"),
        ({"repeat": "until_match"}, "-TT-T", ".F..."),
        ({"repeat": "once"}, "-T", ".."),
        ({"repeat": "once"}, "T-T", "F.."),
    ],
)
def test_repeat(keys, results, expected):
    assert fired(COUNT._replace(**keys), results) == expected


@pytest.mark.parametrize(
    ("repeat", "edit", "fires"),
    [
        ("on_rise", {"when": When(">=", 2, "files")}, False),
        ("on_rise", {"check": "used_space"}, True),
        ("until_match", {"when": When(">=", 2, "files")}, True),
        ("until_match", {"stable_for": 5}, False),
        ("until_match", {"repeat": "on_rise"}, False),
        ("once", {"repeat": "every_check"}, True),
    ],
)
def test_edit_fires_again_only_for_a_new_question(repeat, edit, fires):
    before = COUNT._replace(repeat=repeat)
    stored = decide(before, Memory.resume(None, before, 0), True)[1].dump()
    after = before._replace(**edit)
    memory = Memory.resume(stored, after, 0)
    assert (not memory.ended and decide(after, memory, True)[0]) == fires


def test_pace_is_the_quickest_that_changed_and_stable_for_ask_for():
    keys = [(False, None), (True, None), (False, 8), (True, 8), (True, 2), (False, 3600)]
    paces = [COUNT._replace(changed=changed, stable_for=stable).pace for changed, stable in keys]
    assert paces == [None, 1, 2, 1, 0.5, 10]


def test_stillness_is_unknown_at_first_and_starts_again_with_each_change():
    stillness, found = Stillness(10), []
    for now, size in [(0, 1), (9, 1), (10, 1), (11, 2), (20, 2), (21, 2), (22, None), (40, 2)]:
        stillness.begin(now)
        if size:
            found.append(stillness.is_still("a", size, now))
        stillness.end()
    assert found == [None, None, True, False, False, True, False]
