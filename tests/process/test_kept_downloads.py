"""A download may be the only copy. It serves all jobs and retries, is private, and keeps to its room on disk."""

import hashlib
import os
import stat

import pytest

from filecue.sources.transfer.download import Download
from tests.support.mounts import fill
from tests.support.service import HOLD, shell, wait_for

pytest_plugins = ["tests.support.links"]

FAILS_UNTIL_RELEASED = "test -e go"
CONTENT = "0123456789" * 20_000


@pytest.fixture
def mailbox(sftp_link):
    """It gives each file once, and won't describe an open one."""
    sftp_link.server.oddities |= {"read_once", "no_fstat"}
    return sftp_link


@pytest.mark.parametrize("limit", [None, "300kB"], ids=["copied", "lent"])
def test_one_download_serves_all_jobs_and_retries(link, limit):
    filecue = link.filecue
    jobs = {
        "first": filecue.recorder('test "$TRIGGER_ATTEMPT" = 2', retries=1, backoff=0),
        "second": filecue.recorder(),
    }
    link.put(a=CONTENT)
    link.configure(jobs, on_success={"move": "done"}, **({"download_limit": limit} if limit else {}))
    assert filecue.once() == 0
    assert filecue.given() == [CONTENT] * 3
    for attempt in filecue.attempts():
        assert attempt["files"][0]["path"] == f"{link.download_to}/{attempt['id']}/a"
    assert (link.reads("a"), link.left(), link.is_clean()) == (1, ["done/a"], True)


@pytest.mark.parametrize("limit", [None, "300kB"], ids=["copied", "lent"])
def test_next_job_gets_what_the_server_sent_whatever_the_last_did_to_its_file(s3_link, limit):
    filecue = s3_link.filecue
    deeds = ['gzip "$FileName"', 'echo more >> "$FileName"', 'printf X 1<> "$FileName"', 'ln -sf ../../go "$FileName"']
    jobs = {f"j{number}": filecue.recorder(deed) for number, deed in enumerate([*deeds, ":"])}
    s3_link.put(a=CONTENT)
    s3_link.configure(jobs, **({"download_limit": limit} if limit else {}))
    assert filecue.once() == 0
    assert filecue.given() == [CONTENT] * 5
    assert (s3_link.reads("a"), s3_link.is_clean()) == (5 if limit else 1, True)


@pytest.mark.usefixtures("unprivileged")
def test_job_that_locks_or_replaces_its_folder_holds_up_no_retry_and_leaves_nothing(s3_link):
    deeds = """folder=$(dirname "$FileName"); case $TRIGGER_ATTEMPT in
        1) mkdir "$folder/sub"; touch "$folder/sub/x"; chmod 0 "$folder/sub"; chmod a-w "$folder"; false;;
        2) mv "$folder" archive; ln -s "$PWD/archive" "$folder"; false;;
        3) rm -r "$folder"; touch "$folder"; false;;
    esac"""
    filecue = s3_link.filecue
    s3_link.put(a=CONTENT)
    s3_link.configure(filecue.recorder(deeds, retries=3, backoff=0), download_limit="300kB").once()
    assert filecue.given() == [CONTENT] * 4
    assert ((filecue.home / "archive/a").read_text(), s3_link.is_clean()) == (CONTENT, True)


def test_job_gets_a_copy_while_there_is_room_since_the_original_may_yet_go(sftp_link):
    filecue = sftp_link.filecue
    removes_both = f'rm -f "$FileName" {sftp_link.server.root}/in/a; test "$TRIGGER_ATTEMPT" = 2'
    sftp_link.put(a=CONTENT)
    sftp_link.configure(filecue.recorder(removes_both, retries=1, backoff=0), download_limit="1MB").once()
    assert filecue.given() == [CONTENT] * 2


@pytest.mark.parametrize(("download_to", "retries"), [("elsewhere", 0), (None, 1)])
def test_run_finds_its_only_copy_after_download_to_has_been_changed(mailbox, download_to, retries):
    filecue = mailbox.filecue
    job = filecue.recorder(FAILS_UNTIL_RELEASED, retries=retries, backoff="1h")
    mailbox.put(a=CONTENT)
    mailbox.configure(job).start()
    (run,) = filecue.wait_runs("t", "delayed" if retries else "failed")
    filecue.release()
    mailbox.configure(job, download_to=download_to).reload()
    filecue.wait_passes(4)
    filecue.api("POST", f"/runs/{run['id']}/retry")
    assert filecue.wait_attempts(2, timeout=15)[1]["files"][0]["content"] == CONTENT
    wait_for(mailbox.is_clean)


@pytest.mark.each_store
@pytest.mark.parametrize("on_failure", ["keep", {"move": "failed"}], ids=["keep", "move"])
def test_only_copy_outlasts_retries_a_restart_and_a_failure(mailbox, on_failure):
    filecue = mailbox.filecue
    job = filecue.recorder(f': > "$FileName"; {FAILS_UNTIL_RELEASED}', retries=1, backoff="1h")
    mailbox.put(a=CONTENT)
    mailbox.configure(job, on_success="delete", on_failure=on_failure, download_limit="300kB").start()
    (run,) = filecue.wait_runs("t", "delayed")
    assert mailbox.left() == []
    filecue.wait_passes()
    filecue.stop()
    filecue.start().wait_passes()
    filecue.api("POST", f"/runs/{run['id']}/retry")
    filecue.wait_runs("t", "failed")
    filecue.wait_passes()
    filecue.release()
    filecue.api("POST", f"/runs/{run['id']}/retry")
    filecue.wait_runs("t", "succeeded")
    assert (filecue.given(), mailbox.reads("a")) == ([CONTENT] * 3, 1)
    wait_for(mailbox.is_clean)


def test_next_message_of_the_same_name_waits_for_the_run_that_has_the_only_copy(mailbox):
    filecue = mailbox.filecue
    jobs = {"first": filecue.recorder(HOLD), "second": filecue.recorder()}
    mailbox.put(a="old")
    mailbox.configure(jobs, on_success="delete").start().wait_attempts(1)
    mailbox.put(a="newer")
    wait_for(lambda: filecue.metric("files_settling"))
    filecue.release()
    filecue.wait_runs("t", *["succeeded"] * 4)
    assert filecue.given() == ["old", "old", "newer", "newer"]


@pytest.mark.each_store
def test_files_that_are_hashed_verified_or_parsed_first_are_still_read_only_once(mailbox):
    filecue, server = mailbox.filecue, mailbox.server
    large = "x" * 2**21
    files = {
        "content/small": "1",
        "content/large": large,
        "sets/a.csv": "2",
        "sets/a.csv.md5": hashlib.md5(b"2").hexdigest(),
        "control/go.trg": "region=north",
        "unit/day/END": "",
        "unit/day/a": "3",
        "unit/day/sub/b": "4",
        "unit/day/SUMS": f"{hashlib.md5(b'3').hexdigest()}  a\n{hashlib.md5(b'4').hexdigest()}  sub/b\n",
    }
    for path, content in files.items():
        server.put(path, content)
    keys = {
        "content": {"compare": "content"},
        "sets": {"patterns": "*.csv", "checksum": "{{ file.name }}.md5"},
        "control": {"type": "control", "patterns": "*.trg", "working_folder": "work"},
        "unit": {"unit": "folder", "patterns": "END", "checksum": "SUMS"},
    }
    triggers = {name: mailbox.trigger(name, **more) for name, more in keys.items()}
    copies = 'mkdir -p got; cp -r "$(dirname "$FileName")/." "got/$TRIGGER_NAME"; echo "$0" >> regions'
    job = {"command": ["sh", "-c", copies, "{{ params.region }}"], "params": {"region": "none"}}
    # The runs have to wait, while the passes go on.
    triggers["first"] = filecue.trigger(settle=0, job="holds")
    filecue.deliver("x")
    jobs = {"j": job, "holds": filecue.recorder(HOLD)}
    filecue.configure(top={"triggers": triggers, "jobs": jobs, "max_running": 1}).start()
    wait_for(lambda: len(filecue.runs()) == 6)
    filecue.wait_passes(8)
    filecue.release()
    wait_for(lambda: [run["state"] for run in filecue.runs()] == ["succeeded"] * 6)
    got = filecue.home / "got"
    assert {str(path.relative_to(got)): path.read_text() for path in got.rglob("*") if path.is_file()} == files
    assert "north" in (filecue.home / "regions").read_text()
    assert set(server.opened.values()) == {1}
    wait_for(mailbox.is_clean)


def test_set_with_a_wrong_checksum_keeps_its_only_copy_across_a_restart_until_the_right_one_comes(mailbox):
    filecue = mailbox.filecue
    mailbox.put(**{"a.csv": "1", "a.csv.md5": hashlib.md5(b"other").hexdigest()})
    mailbox.configure(patterns="*.csv", checksum="{{ file.name }}.md5").start().wait_log("file_waiting")
    wait_for(lambda: mailbox.left() == [])
    filecue.stop()
    filecue.start()
    mailbox.put(**{"a.csv.md5": hashlib.md5(b"1").hexdigest() + "\n"})
    filecue.wait_runs("t", "succeeded")
    assert (filecue.given(), mailbox.reads("a.csv")) == (["1"], 1)


def test_only_copy_that_has_no_run_yet_outlasts_the_renaming_of_its_trigger(mailbox):
    filecue, keys = mailbox.filecue, {"patterns": "*.csv", "checksum": "{{ file.name }}.md5"}
    mailbox.put(**{"a.csv": "1", "a.csv.md5": hashlib.md5(b"other").hexdigest()})
    mailbox.configure(**keys).start().wait_log("file_waiting")
    wait_for(lambda: mailbox.left() == [])
    filecue.stop()
    mailbox.put(**{"a.csv.md5": hashlib.md5(b"1").hexdigest() + "\n"})
    mailbox.configure(top={"triggers": {"renamed": mailbox.trigger(**keys)}}).once()
    assert filecue.given() == ["1"]


def test_hashed_file_is_read_once_and_its_sender_can_still_take_it_back_while_it_is_queued(s3_link):
    filecue = s3_link.filecue
    s3_link.put(a="1", b="2", c="3")
    s3_link.configure(filecue.recorder(HOLD), compare="content", order="name").start()
    filecue.wait_runs("t", "running", "waiting", "waiting")
    s3_link.server.remove("in/b")
    filecue.wait_runs("t", "running", "vanished", "waiting")
    filecue.release()
    filecue.wait_runs("t", "succeeded", "vanished", "succeeded")
    assert (filecue.given(), s3_link.reads("c")) == (["1", "3"], 1)
    filecue.stop()
    assert (filecue.once(), s3_link.is_clean()) == (0, True)


def test_mailbox_is_told_that_a_file_has_been_read_only_once_its_download_is_whole(mailbox):
    records_at_close = []

    def look_at_records(request, path):
        if (request, path) == ("close", "in/a"):
            records_at_close.extend(each.read_text() for each in mailbox.download_to.glob(".download-*/*.json"))

    mailbox.server.mishap = look_at_records
    mailbox.put(a=CONTENT)
    assert mailbox.configure().once() == 0
    (record,) = records_at_close
    assert hashlib.sha256(CONTENT.encode()).hexdigest() in record
    assert mailbox.left() == []


def test_only_copy_survives_a_power_cut(mailbox, mounts):
    filecue = mailbox.filecue
    disk = mounts.image(mailbox.download_to)
    mailbox.put(a=CONTENT)
    mailbox.configure(filecue.recorder(FAILS_UNTIL_RELEASED)).start()
    (run,) = filecue.wait_runs("t", "failed")
    filecue.kill()
    disk.cut_power()
    filecue.release()
    filecue.start().api("POST", f"/runs/{run['id']}/retry")
    filecue.wait_runs("t", "succeeded")
    assert filecue.given() == [CONTENT] * 2


@pytest.mark.parametrize(
    ("mode", "modes"), [(0o755, {0o600, 0o700}), (0o2775, {0o640, 0o750})], ids=["plain", "setgid"]
)
def test_downloads_are_private_unless_their_folder_is_set_up_for_a_group(s3_link, mode, modes):
    s3_link.download_to.mkdir()
    s3_link.download_to.chmod(mode)
    s3_link.put(a="1")
    s3_link.configure(s3_link.filecue.recorder(HOLD)).start().wait_attempts(1)
    made = list(s3_link.download_to.rglob("*"))
    assert (len(made), {stat.S_IMODE(path.stat().st_mode) & 0o777 for path in made}) == (5, modes)


def test_hashed_file_is_no_only_copy_because_one_look_at_its_original_has_failed(sftp_link):
    filecue, requests = sftp_link.filecue, []

    def fail_the_look_after_closing(request, path):
        if path == "in/a":
            requests.append(request)
        return "fail" if path == "in/a" and requests[-2:] == ["close", "lstat"] else None

    sftp_link.server.mishap = fail_the_look_after_closing
    sftp_link.put(a="1")
    sftp_link.configure(filecue.recorder(HOLD), compare="content").start().wait_attempts(1)
    (download,) = Download.all_in(str(next(sftp_link.download_to.glob(".download-0*"))))
    assert not download.record().is_only_copy


def test_folder_of_an_attempt_that_a_power_cut_has_brought_back_is_removed_again(s3_link):
    filecue = s3_link.filecue
    s3_link.put(a="1")
    assert s3_link.configure().once() == 0
    (attempt,) = filecue.attempts()
    stranger = "01a2e0ae-f746-7468-893a-3615de1298aa"
    filecue.put(f"downloads/{attempt['id']}/a", f"downloads/{stranger}/a")
    assert filecue.once() == 0
    assert os.listdir(s3_link.download_to) == [stranger]


def test_downloads_wait_for_room_within_their_limit_until_a_failed_run_is_dismissed(s3_link):
    filecue = s3_link.filecue
    s3_link.put(a=CONTENT, b=CONTENT)
    job = shell('test "$(basename "$FileName")" = b', concurrency=2)
    s3_link.configure(job, download_limit="300kB", order="name").start()
    wait_for(lambda: filecue.log("run_failed") and filecue.log("run_waiting"))
    filecue.stop()
    s3_link.put(b=CONTENT[::-1])
    filecue.start()
    wait_for(lambda: "fill download_limit, which is 300 kB" in (filecue.runs()[-1]["reason"] or ""))
    assert s3_link.kept() == [len(CONTENT)]
    filecue.operate("runs", "dismiss", "--all")
    wait_for(lambda: filecue.runs()[-1]["state"] == "succeeded")
    wait_for(s3_link.is_clean)


@pytest.mark.parametrize("oddities", [(), ["small_size"]], ids=["stated", "understated"])
def test_file_that_could_never_fit_into_the_limit_fails_and_is_not_deleted(sftp_link, oddities):
    sftp_link.server.oddities |= set(oddities)
    sftp_link.put(a=CONTENT, b="1")
    filecue = sftp_link.configure(download_limit="100kB", on_failure="delete", order="name").start()
    failed, _ = filecue.wait_runs("t", "failed", "succeeded")
    assert failed["reason"].endswith("and download_limit is 100 kB")
    assert (filecue.given(), sftp_link.left()) == (["1"], ["a", "b"])
    assert sum(sftp_link.kept()) <= (100_000 if oddities else 100)


def test_full_disk_pauses_a_download_which_then_goes_on_from_where_it_was(s3_link, mounts):
    filecue, content = s3_link.filecue, os.urandom(1_500_000).hex()
    mounts.tmpfs(s3_link.download_to, "4m")
    s3_link.put(a=content)
    s3_link.relay.rate = 1_000_000
    s3_link.configure().start()
    wait_for(lambda: sum(s3_link.kept()) > 1_200_000)
    filler = fill(s3_link.download_to)
    s3_link.relay.rate = 3_000_000
    wait_for(lambda: "has no room for" in (filecue.runs()[0]["reason"] or ""))
    reads, held = s3_link.reads("a"), sum(s3_link.kept())
    asked = []
    s3_link.server.before = lambda request: asked.append(request.headers.get("range"))
    filler.unlink()
    filecue.wait_runs("t", "succeeded")
    assert (filecue.given(), s3_link.reads("a")) == ([content], reads + 1)
    (wanted,) = filter(None, asked)
    assert 0 < int(wanted.removeprefix("bytes=").partition("-")[0]) <= held


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"download_limit": "1GB"}, "download_limit: has no effect without download_to"),
        ({"download_limit": 0, "download_to": "copies"}, "must be more than 0 bytes"),
        ({"download_to": "filecue.toml"}, "filecue.toml is a file; name a folder"),
    ],
)
def test_setting_that_makes_no_sense_is_a_config_error(filecue, keys, message):
    assert message in filecue.configure(path="s3://files/in", **keys).refusal()


def test_object_that_is_replaced_just_after_its_download_is_not_taken_for_a_mailbox_file(s3_link):
    def replace(request, answer):
        if request.method == "GET" and answer.body == b"old":
            s3_link.put(a="newer")

    s3_link.server.after = replace
    s3_link.put(a="old")
    s3_link.configure(s3_link.filecue.recorder(HOLD)).start().wait_attempts(1)
    (download,) = Download.all_in(str(next(s3_link.download_to.glob(".download-*"))))
    assert not download.record().is_only_copy


def test_retried_control_file_gives_its_params_again(s3_link):
    filecue = s3_link.filecue
    s3_link.put(**{"go.trg": "region=north"})
    job = filecue.recorder(FAILS_UNTIL_RELEASED, params={"region": "none"})
    s3_link.configure(job, type="control", patterns="*.trg", working_folder="work").start()
    (run,) = filecue.wait_runs("t", "failed")
    filecue.release()
    filecue.api("POST", f"/runs/{run['id']}/retry")
    filecue.wait_runs("t", "succeeded")
    assert [attempt["params"]["region"] for attempt in filecue.attempts()] == ["north", "north"]
