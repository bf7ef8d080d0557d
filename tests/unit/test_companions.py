import pytest
from hypothesis import given
from hypothesis import strategies as st

from filecue.rules import companions
from filecue.rules.companions import Pairing
from filecue.rules.selection import Selection, Spec


def pair(text, path, present, *, case_sensitive=False):
    """What `text` finds for `path`. Each of those must lead back to it."""
    pairing = Pairing(case_sensitive=case_sensitive)
    for each in present:
        pairing.add(each)
    wanted = pairing.requirement(text, path, "orders", {"end": "ok"})
    pairing.want(path, [wanted])
    found = pairing.find(wanted)
    assert all(pairing.wanting(each) == {path} for each in found)
    return sorted(found)


@pytest.mark.parametrize(
    ("text", "found", "others"),
    [
        ("{{ file.name }}.done", ["d/a.xml.done"], ["a.xml.done", "D/a.xml.done", "d/a.xml.done2", "d/ba.xml.done"]),
        ("./{{ file.stem }}.{{ params.end }}", ["d/a.ok"], ["d/a.xml.ok"]),
        ("{{ trigger }}{{ file.suffix }}", ["d/orders.xml"], ["d/orders"]),
        ("{{ file.stem }}_*.pdf", ["d/a_.pdf", "d/a_1.pdf"], ["d/ab_1.pdf", "d/a_1/b.pdf", "d/a_1.txt"]),
        ("{{ file.stem }}.{csv,json}", ["d/a.csv", "d/a.json"], ["d/a.txt"]),
        ("*_{{ file.stem }}.pdf", ["d/1_a.pdf"], ["d/1_ba.pdf", "d/e/1_a.pdf", "e/1_a.pdf"]),
        ("*{{ file.stem }}*.pdf", ["d/1a2.pdf"], ["d/12.pdf"]),
        ("scans/{{ file.stem }}-[0-9].png", ["d/scans/a-1.png"], ["d/a-1.png", "d/scans/a-x.png"]),
        ("**/{{ file.stem }}.png", ["d/a.png", "d/e/f/a.png"], ["a.png"]),
        ("SUMS", ["d/SUMS"], ["SUMS"]),
    ],
)
def test_requirement_is_relative_to_the_folder_of_its_file(text, found, others):
    assert pair(text, "d/a.xml", found + others) == found


@pytest.mark.parametrize("text", ["{{ file.name }}.done", "{{ file.name }}.d*", "?{{ file.name }}.done"])
def test_case_and_unicode_form_count_only_if_asked_to(text):
    other = "x" * text.startswith("?") + "E\u0301.DONE"
    assert pair(text, "é", [other]) == [other]
    assert pair(text, "é", [other], case_sensitive=True) == []


@given(st.text("ab*?[]{},\\!-|()@~. \n\udcff", min_size=1, max_size=6).filter(lambda name: name.strip(".")))
def test_name_is_never_a_glob(name):
    present = [f"{each}_1" for each in {name, "a", "b", "ab"}]
    assert pair("{{ file.name }}_[0-9]", name, present) == [f"{name}_1"]


def test_index_follows_what_comes_and_goes():
    pairing = Pairing(case_sensitive=True)
    wants = [pairing.requirement(text, "d/a", "t", {}) for text in ("{{ file.name }}_*", "*_{{ file.name }}")]
    pairing.want("d/a", wants)
    assert [pairing.find(each) for each in wants] == [[], []]
    for path in ("d/a", "d/a_1", "d/a_1", "d/1_a", "d/a_2", "d/e/x"):
        pairing.add(path)
    pairing.remove("d/a_1")
    assert [pairing.find(each) for each in wants] == [["d/a_2"], ["d/1_a"]]
    assert sorted(pairing.inside("d")) == ["d/1_a", "d/a", "d/a_2"]
    assert (pairing.below("d"), pairing.below("d/e")) == (["d/1_a", "d/a", "d/a_2", "d/e/x"], ["d/e/x"])
    pairing.unwant("d/a")
    assert (pairing.wanting("d/a_2"), pairing.wants_of("d/a")) == (set(), None)


@pytest.mark.parametrize(
    ("pattern", "text", "lead", "companion"),
    [
        ("*", "{{ file.name }}.done", "a.csv", "a.csv.done"),
        ("*.csv", ".{{ file.name }}.done", "a.csv", ".a.csv.done"),
        ("*.csv", "{{ file.stem }}.*", "a.csv", "a.txt"),
        ("*.ready", "{{ file.stem }}.{csv,json}", "a.ready", "a.json"),
    ],
)
def test_companion_is_watched_and_is_no_file_in_its_own_right(pattern, text, lead, companion):
    selection = Selection(Spec([pattern], companions=[companions.shape(text)]))
    assert (selection.is_lead(lead), selection.is_lead(companion), selection.wants(companion)) == (True, False, True)
