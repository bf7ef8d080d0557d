import pytest

from filecue.rules.checksums import Checksum, parse

SHA, MD5 = "ab" * 32, "cd" * 16


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"{SHA}  a b.csv", "a b.csv"),
        (f"{SHA} *a.csv", "a.csv"),
        (f"{SHA}\t./sub/a.csv", "sub/a.csv"),
        (SHA.upper(), ""),
        (f"SHA256 (a (1).csv) = {SHA}", "a (1).csv"),
        (f"SHA2-256(a.csv)= {SHA}", "a.csv"),
        (f"\\{SHA}  a\\nb\\\\c", "a\nb\\c"),
        (f"{SHA}  C:\\new\\a.csv", "C:\\new\\a.csv"),
    ],
)
def test_forms_of_a_line(line, name):
    assert parse(line.encode()) == [Checksum(name, "sha256", SHA)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_file_reads_the_same_however_it_was_saved(encoding, newline):
    text = newline.join(["# sums", "", f"{SHA}  März.csv ", f"MD5 (b) = {MD5}", ""])
    assert parse(text.encode(encoding)) == [Checksum("März.csv", "sha256", SHA), Checksum("b", "md5", MD5)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no checksum"),
        ("# nothing\n", "no checksum"),
        (f"{SHA}  a\n{SHA[:50]}", "line 2"),
        (f"{'ab' * 20}  sha1", "line 1"),
        (f"{SHA * 2}  sha512", "line 1"),
        ("\0\0\0", "not text"),
    ],
)
def test_file_that_is_cut_off_or_of_another_kind_is_refused_with_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text.encode())
