"""A control file's bytes, as text and as params."""

import javaproperties
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filecue.rules import overrides, text

DECLARED = ["Read from File", "region", "dir"]
SAMPLE = "# Für Zürich\n\n! also a comment\nRead\\ from\\ File=file:C:/in.txt \n  region = Zürich\n"
UNICODE = ["utf-8", "utf-8-sig", "utf-16"]


def parse(content, ignore_unknown=False):
    data = content if isinstance(content, bytes) else content.encode()
    return overrides.parse(data, DECLARED, ignore_unknown=ignore_unknown)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", [*UNICODE, "latin-1", "utf-16-be"])
def test_encodings_and_line_ends_give_the_same_result(encoding, line_end):
    content = ("\ufeff" if encoding == "utf-16-be" else "") + SAMPLE.replace("\n", line_end)
    assert parse(content.encode(encoding)) == {"Read from File": "C:/in.txt", "region": "Zürich"}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("value", ["€", "£5", "°C", "½", "±", "é", "São Paulo", "Ærø"])
def test_short_text_is_not_taken_for_another_encoding(value, encoding):
    assert text.decode(f"a={value}".encode(encoding)) == f"a={value}"


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"])), st.sampled_from(UNICODE))
def test_any_unicode_text_is_read_as_it_was_written(value, encoding):
    assert text.decode(f"a={value}".encode(encoding)) == f"a={value}"


@pytest.mark.parametrize("data", [b"", b"\r\n", b"\xef\xbb\xbf", b"\xff\xfe", b"\xff\xfe\r\0\n\0", b"# C:\\users\\\n"])
def test_file_with_no_entries_overrides_nothing(data):
    assert parse(data) == {}


@pytest.mark.parametrize(
    "data",
    ["region=eu".encode("utf-16-le"), b"dir=a\r\n" + "region=eu".encode("utf-16-le"), b"PK\3\4\0\0\x81\x8d"],
    ids=["UTF-16 without a mark", "appended by PowerShell", "binary"],
)
def test_bytes_that_are_not_text_are_refused(data):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        parse(data)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("dir: a b", "a b"),
        ("dir=a=b#c", "a=b#c"),
        ("dir=", ""),
        ('dir="a"', '"a"'),
        ("dir=first\ndir=last", "last"),
        ("dir=file:///data/in", "/data/in"),
        ("dir=file: C:/in", "C:/in"),
        ("dir=profile:a", "profile:a"),
        (r"dir=C\:\\temp\\new", r"C:\temp\new"),
        ("dir=C:\\\\\nregion=eu", "C:\\"),
        (r"dir=Z\u00fcrich \ud83d\ude00", "Zürich 😀"),
        ("dir=a,\\\r\n    b=c", "a,b=c"),
    ],
)
def test_values(line, value):
    assert parse(line)["dir"] == value


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"])).map(lambda value: f"<{value}>"))
def test_what_java_writes_is_read_back(value):
    assert parse(javaproperties.dumps({"Read from File": value})) == {"Read from File": value}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("colour=red", 'no param "colour".*unknown_params'),
        ("regoin=eu", 'no param "regoin".*region'),
        ("REGION=eu", 'case-sensitive, so write "region"'),
        ("Read from File=a", r"write it as Read\\ from\\ File"),
        (r"dir=C:\temp", r"\\t makes a control character"),
        (r"dir=C:\new", r"\\n makes a control character"),
        (r"dir=C:\data", r"\\d would be dropped"),
        (r"dir=\\server\share", r"\\s would be dropped"),
        (r"dir=C:\users", "bad escape"),
        ("dir=C:\\", "join the next line"),
        ("dir=reports\\\r\nregion=eu", "join the next line"),
        (r"dir=a\u0000", "control character"),
        (r"dir=a\ud800", "control character"),
        ("dir=a\x1b[0m", "control character"),
        pytest.param("dir=" + "a\\\n" * 200_000, "end in a backslash", id="endless continuation"),
    ],
)
def test_fault_is_refused_with_its_cause(line, cause):
    with pytest.raises(ValueError, match=cause):
        parse(line)


def test_ignored_keys_may_hold_anything_but_not_swallow_a_declared_one():
    assert parse("other=C:\\temp\nregion=eu\nRegion=us", ignore_unknown=True) == {"region": "eu"}
    for content in ("other=C:\\temp\\\nregion=eu", "Read from File=a"):
        with pytest.raises(ValueError, match=r"join the next line|ends the key"):
            parse(content, ignore_unknown=True)


@given(st.binary() | st.text("dir=\\u0d8:# \r\n").map(str.encode))
def test_any_bytes_give_params_or_a_cause(data):
    try:
        params = parse(data)
    except ValueError:
        return
    assert params.keys() <= set(DECLARED)
    assert b"\0" not in "".join(params.values()).encode()
