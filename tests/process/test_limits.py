"""What is past a limit is refused. Inputs that never end show that it isn't first read in full."""

import os
import random
import socket
from contextlib import suppress

import pytest

from tests.support.service import shell, wait_for

MIB = 1024**2


def refusal(filecue):
    said = filecue.refusal()
    assert not filecue.state.exists()
    return " ".join(said.split())


def test_config_may_have_4_mib_and_no_byte_more(filecue):
    text = filecue.config.read_text()
    filecue.config.write_text(text.ljust(4 * MIB, "#"))
    filecue.operate("check")
    filecue.config.write_text(text.ljust(4 * MIB + 1, "#"))
    assert "limit of 4 MiB" in refusal(filecue)


@pytest.mark.parametrize("name", ["filecue.toml", "FILECUE_API_TOKEN"])
def test_config_or_secret_file_that_never_ends_is_refused(filecue, name):
    filecue.env["FILECUE_SECRETS_DIR"] = str(filecue.home)
    (filecue.home / name).unlink(missing_ok=True)
    (filecue.home / name).symlink_to("/dev/zero")
    assert "limit of 4 MiB" in refusal(filecue)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("".join(f"key{number} = 1\n" for number in range(10_000)), "9,800 more problems"),
        (f"history = {'[' * 100_000}", "not valid TOML"),
        (f"history = {'9' * 5000}\n", "not valid TOML"),
        ('a."b".' * 300_000 + "c = 1\n", "more than 100 parts"),
    ],
    ids=["many keys", "deep", "long number", "long key"],
)
def test_config_that_is_wildly_wrong_gets_a_short_answer(filecue, text, expected):
    filecue.config.write_text(text + filecue.config.read_text())
    answer = refusal(filecue)
    assert expected in answer
    assert len(answer) < 100_000


def test_max_output_may_be_16_mib_and_no_byte_more(filecue):
    filecue.configure(shell("true", max_output=16 * MIB)).operate("check")
    assert "max_output: more than the limit of 16 MiB" in refusal(
        filecue.configure(shell("true", max_output=16 * MIB + 1))
    )


def test_request_past_its_limit_is_refused_before_it_has_ended(filecue):
    def status_of(start):
        host, _, port = filecue.log("started")[-1]["listen"].rpartition(":")
        with socket.create_connection((host, int(port)), timeout=20) as connection:
            with suppress(ConnectionError):
                connection.sendall(start.encode())
            return int(connection.recv(12, socket.MSG_WAITALL).split()[1])

    filecue.start()
    post = f"POST /api/v1/runs/dismiss HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {filecue.token}\r\n"
    body = '{"all": true}'.ljust(64 * 1024)
    assert status_of(f"{post}Content-Length: {len(body)}\r\n\r\n{body}") == 200
    assert status_of(f"{post}Content-Length: {10**12}\r\n\r\n{body} ") == 413
    assert status_of(f"{post}Transfer-Encoding: chunked\r\n\r\n{10**12:x}\r\n{body} ") == 413
    assert status_of(f"GET /api/v1/explain?path={'a' * 9000}") == 400
    assert status_of(f"{post}X-Long: {'a' * 9000}") == 400
    assert filecue.get("/readyz")[0] == 200


# One that PostgreSQL can't compress.
@pytest.mark.each_store
@pytest.mark.parametrize("name", ["d", random.Random(1).randbytes(114).hex()], ids=["depth", "length"])
def test_folder_past_the_limit_is_reported_and_holds_up_no_other(filecue, name):
    within = min(100, 2301 // (len(name) + 1))
    # By descriptor, since a path can't be this long.
    folder = os.open(filecue.inbox, os.O_RDONLY)
    for depth in range(1, within + 10):
        os.mkdir(name, dir_fd=folder)
        parent, folder = folder, os.open(name, os.O_RDONLY, dir_fd=folder)
        os.close(parent)
        os.close(os.open(f"at{depth}", os.O_CREAT, dir_fd=folder))
    os.close(folder)
    filecue.configure(shell("true", concurrency=4), recursive=True, patterns=[f"at{within}", f"at{within + 1}"]).start()
    (line,) = filecue.wait_log("folder_unreachable")
    assert "deeper than 100 folders or 2300 bytes" in line["reason"]
    wait_for(lambda: filecue.log("run_succeeded"))
    filecue.wait_idle()
    assert [line["path"].rpartition("/")[2] for line in filecue.log("run_succeeded")] == [f"at{within}"]


def test_checksum_file_past_its_limit_keeps_its_set_waiting(filecue):
    filecue.configure(patterns="a", checksum="{{ file.name }}.sha256").deliver("a", "a.sha256")
    os.truncate(filecue.inbox / "a.sha256", 16 * MIB + 1)
    filecue.start()
    wait_for(lambda: any("the limit is 16 MiB" in line["reason"] for line in filecue.log("file_waiting")))
    assert filecue.seen() == []
