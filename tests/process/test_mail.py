import os

import pytest

from tests.support.receivers import LOGIN, MailServer, kept, lay_out, put, reason
from tests.support.service import wait_for

TO = "team@example.com"


def test_mail_goes_over_starttls_and_names_stay_text(filecue, serve, certificate):
    server = serve(MailServer(certificate))
    server.refusals = {"gone@example.com": "550 no such user", "full@example.com": "452 try later"}
    jobs = {
        "plain": {"email": TO},
        "own": {
            "email": {"to": "Own <own@example.com>", "subject": "{{ file.name }}", "body": "{{ file.name }}\n.\nend"}
        },
        "some": {"email": ["gone@example.com", "some@example.com"]},
        "none": {"email": "gone@example.com"},
        "spam": {"email": "spam@example.com"},
        "later": {"email": "full@example.com"},
    }
    lay_out(filecue, jobs, {"smtp": server.settings}).start()
    encoded = "=?utf-8?q?a=0D=0ABcc:_x@example.com?="
    shown = {"a\r\nBcc: x@example.com": r"a\r\nBcc: x@example.com", os.fsdecode(b"\xff"): r"\xff"}
    shown |= {name: name for name in (encoded, encoded * 5, "é" * 100)}
    put(filecue, "own", *shown)
    for name in jobs.keys() - {"own"}:
        put(filecue, name, "a.csv")

    assert reason(filecue, "run_succeeded", "some") == "gone@example.com was refused: 550 no such user"
    assert "550 no such user" in reason(filecue, "run_failed", "none")
    assert "554 looks like spam" in reason(filecue, "run_failed", "spam")
    assert "452 try later" in reason(filecue, "destination_unreachable", "later")
    server.refusals = {}
    wait_for(lambda: server.to("full@example.com"))

    (mail,) = wait_for(lambda: server.to(TO))
    assert (mail.message["Subject"], mail.message["From"]) == (
        "[filecue] plain: a.csv created",
        server.settings["from"],
    )
    assert f"{filecue.inbox}/plain/a.csv (created, 1 bytes)" in mail.text
    assert mail.message["Message-ID"] == f"<{mail.run['id']}@example.com>"
    wait_for(lambda: len(server.to("own@example.com")) == len(shown))
    for mail in server.to("own@example.com"):
        name = shown[mail.run["files"][0]["relative"]]
        assert (mail.message["Subject"], mail.message["Bcc"], mail.to) == (name, None, ["own@example.com"])
        assert mail.text.splitlines() == [name, ".", "end"]
    assert all(mail.is_encrypted for mail in server.mails)
    filecue.stop()
    assert LOGIN["password"].encode() not in kept(filecue)


@pytest.mark.filterwarnings("ignore:Requiring AUTH")  # aiosmtpd doesn't count TLS from the first byte.
def test_mail_waits_for_a_trusted_server_and_a_right_login(filecue, serve, certificate):
    starttls, plain = serve(MailServer(certificate)), serve(MailServer())
    implicit = serve(MailServer(certificate, implicit=True))
    mistakes = {
        "certificate verify failed": starttls.settings | {"ca_file": None, "security": "starttls"},
        "answered 535": starttls.settings | {"password": "wrong-one"},
        "answered 530": starttls.settings | {"username": None, "password": None},
        'set smtp.security = "none"': plain.settings | {"security": "starttls"},
    }
    for expected, smtp in mistakes.items():
        lay_out(filecue, {"j": {"email": TO}}, {"smtp": smtp})
        if not filecue.log():
            put(filecue, "j", "a")
        assert filecue.once() == 1
        assert expected in filecue.log("destination_unreachable")[-1]["reason"]
    assert lay_out(filecue, {"j": {"email": TO}}, {"smtp": implicit.settings}).once() == 0
    assert [len(server.mails) for server in (starttls, plain, implicit)] == [0, 0, 1]
    assert implicit.mails[0].run["attempt"] == 1


def test_a_burst_of_mail_outlasts_a_crash_of_the_server(filecue, serve):
    server, names = serve(MailServer()), {str(number) for number in range(40)}
    server.crash_at = 15
    # A connection that is accepted just as the server goes is never answered, and ends only by its timeout.
    lay_out(filecue, {"j": {"email": TO, "concurrency": 4, "timeout": "5s"}}, {"smtp": server.settings}).start()
    put(filecue, "j", *names)
    filecue.wait_log("destination_unreachable")
    server.start()
    filecue.wait_log("run_succeeded", len(names))
    assert {mail.run["files"][0]["relative"] for mail in server.mails} == names
    assert len({mail.message["Message-ID"] for mail in server.mails}) == len(names)


def test_files_in_a_body_are_one_path_a_line(filecue, serve):
    server = serve(MailServer())
    jobs = {"list": {"email": {"to": TO, "body": "{{ files }}"}}}
    lay_out(filecue, jobs, {"smtp": server.settings}, list={"batch": True, "order": "name"})
    put(filecue, "list", "a", "b")
    filecue.start()
    (mail,) = wait_for(lambda: server.to(TO))
    assert mail.text.splitlines() == [f"{filecue.inbox}/list/{name}" for name in "ab"]
