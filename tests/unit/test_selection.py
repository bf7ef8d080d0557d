import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st

from filecue.rules import names
from filecue.rules.selection import Selection, Spec


def wants(path, *patterns, **spec):
    return Selection(Spec(patterns or ["*"], **{"depth": None} | spec)).wants(path)


@pytest.mark.parametrize(
    ("pattern", "path", "wanted"),
    [
        ("*.csv", "deep/down/A.CSV", True),
        ("*.csv", "a.csv\n", False),
        ("*.csv", "a\nb.csv", True),
        ("*.{csv,txt}", "a.txt", True),
        ("./*.csv", "a.csv", True),
        ("./*.csv", "sub/a.csv", False),
        ("daily/*.csv", "daily/a.csv", True),
        ("daily/*.csv", "daily/x/a.csv", False),
        ("daily/**/*.csv", "daily/x/y/a.csv", True),
        ("caf\u00e9*", "CAFE\u0301.txt", True),
        ("cafe\u0301*", "caf\u00e9.txt", True),
        ("*", "latin\udce9", True),
    ],
)
def test_globs(pattern, path, wanted):
    assert wants(path, pattern) is wanted


def test_case_sensitive_is_exact():
    assert not wants("A.CSV", "*.csv", case_sensitive=True)
    assert not wants("cafe\u0301", "caf\u00e9", case_sensitive=True)


@pytest.mark.parametrize(
    ("name", "asking"),
    [
        (".hidden", ".*"),
        ("a.part", "*.part"),
        ("a.zip.filepart", "*.filepart"),
        ("a.CRDOWNLOAD", "*.crdownload"),
        ("a.tmp", "*.{csv,tmp}"),
        ("~$book.xlsx", "~$*"),
        ("Thumbs.db", "thumbs.db"),
        (".git/config", ".git/*"),
    ],
)
def test_leftovers_count_only_when_asked_for(name, asking):
    assert not wants(name, "*", "a*", "*.xlsx", "**/*")
    assert wants(name, asking)


def test_private_names_never_count():
    assert not wants(".filecue-1234", ".*")


@pytest.mark.parametrize("exclude", ["archive", "archive/", "x/archive", "x/archive/**", "**/archive/**", "ARCH*"])
def test_an_excluded_folder_is_not_entered(exclude):
    selection = Selection(Spec(exclude=[exclude], depth=None))
    assert [selection.enters(folder) for folder in ("x", "x/archive", "x/archive/y")] == [True, False, False]


def test_excluding_a_folders_files_leaves_its_subfolders():
    assert [wants(path, exclude=["x/*.csv"]) for path in ("x/a.csv", "x/y/a.csv")] == [False, True]


def test_depth_counts_levels_of_subfolders():
    assert [wants(path, depth=1) for path in ("a", "x/a", "x/y/a")] == [True, True, False]


def test_the_reason_names_the_rule():
    selection = Selection(Spec(["*.csv"], ["old*"]), own=["state.csv"])
    assert [selection.reason_against(path) for path in ("a.txt", "old.csv", "x/a.csv", "state.csv")] == [
        "no pattern matches it",
        '"old*" excludes it',
        "it is in a subfolder, and the trigger is not recursive",
        "it belongs to filecue",
    ]


pieces = st.sampled_from(
    ["a", "B", ".", ".csv", ".tmp", "~$", "\n", "\u00e9", "e\u0301", ".filecue-", "x", "thumbs.db"]
)
globs = st.lists(
    st.sampled_from(["*", "*.csv", "a*", ".*", "*.tmp", "x/*", "**/a", "x/", "\u00e9*", "[ab]?"]), max_size=3
)


@seed(1)
@settings(database=None, deadline=None, max_examples=300)
@given(
    globs.filter(bool),
    globs,
    st.booleans(),
    st.sampled_from(["", "x", ".x"]),
    st.lists(st.lists(pieces, min_size=1, max_size=3).map("".join)),
)
@example(["*.CSV"], [], False, "", ["b.csv", "B.Csv"])
@example(["*.CSV"], [], True, "", ["b.csv", "B.csv"])
@example(["*.csv"], [], True, "", ["b.csv", "B.CSV"])
@example(["*.csv"], [], False, "", ["b.csv", "b.csv.x", "b.csv\n"])
@example(["*"], [], False, "", ["b", "Thumbs.DB", "b.TMP"])
def test_a_whole_listing_is_selected_as_each_name_would_be(patterns, exclude, exact, folder, found):
    selection = Selection(Spec(patterns, exclude, exact, None), own=["a.csv", "x/a"])
    assert list(selection.mask(folder, found)) == [selection.wants(names.join(folder, name)) for name in found]
