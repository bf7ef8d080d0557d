"""Logins, paging, downloads and outages, on OpenSSH and MinIO. Mock servers do what those can't be made to."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import asyncssh
import pytest

from tests.support.mock_sftp import PASSWORD, mock_sftp
from tests.support.odd_s3 import OddS3, error
from tests.support.remotes import fill, make_key
from tests.support.service import Filecue, wait_for

pytest_plugins = ["tests.support.remotes"]
pytestmark = pytest.mark.xdist_group("remotes")

ALL_EVENTS = ["created", "modified", "deleted"]
BIG = hashlib.shake_128().hexdigest(3 * 1024**2)


class Tricky(asyncssh.SFTPServer):
    """Lists names that lead out of `hostile`, and rewrites `changing/a` as it is first read."""

    async def scandir(self, path):
        async for entry in super().scandir(path):
            if entry.filename == b"a" and path.endswith(b"/hostile"):
                for name in (b"../../escaped", b"../outside", os.path.dirname(path) + b"/outside"):
                    yield asyncssh.SFTPName(name, attrs=entry.attrs)
            if entry.filename == b"a":
                entry.attrs.uid = entry.attrs.gid = entry.attrs.owner = entry.attrs.group = None
                entry.attrs.extended = [(b"note@example.com", b"unusual attributes")]
            yield entry

    def read(self, file, offset, size):
        data = super().read(file, offset, size)
        if file.name.endswith(b"/changing/a") and data == b"old":
            Path(os.fsdecode(file.name)).write_text("newer")
        return data


@pytest.fixture
def bucket():
    with OddS3("small_pages") as server:
        yield server


def configure(filecue, triggers, job=None, **common):
    triggers = {name: {"job": "j", "settle": 0} | common | keys for name, keys in triggers.items()}
    return filecue.configure(job or filecue.recorder(concurrency=4), top={"triggers": triggers})


def on(server, folder, **login):
    return {"path": server.url(folder), server.kind: server.keys[server.kind] | login}


def seen(filecue, trigger):
    files = (file for attempt in filecue.attempts() if attempt["trigger"] == trigger for file in attempt["files"])
    return sorted((file["relative"], file["event"], file["content"]) for file in files)


def names(filecue, trigger):
    return [name for name, _, _ in seen(filecue, trigger)]


def trouble(filecue, trigger):
    return " ".join(line["reason"] for line in filecue.log("source_unreachable") if line["trigger"] == trigger)


@pytest.fixture(scope="module")
def ran(sshd, minio, tmp_path_factory):
    """An installation with a trigger for each case, after one `run --once`."""
    filecue = Filecue(tmp_path_factory.mktemp("remote"))
    home, key = filecue.home, asyncssh.read_private_key(sshd.key_file)
    stranger = make_key(home / "stranger")
    (home / "known_hosts").write_text(f"[127.0.0.1]:{sshd.port} {sshd.host_key}\n")
    locked = key.export_private_key("pkcs8-pem", "open sesame").decode()
    for server in (sshd, minio):
        fill(server, "plain", {"a": "1"})
        fill(server, "big", {"a": BIG})
    fill(sshd, "hostile", {"a": "1"})
    fill(sshd, "changing", {"a": "old"})
    fill(sshd, "long", {"a": "1", "a.done": "", "b" * 255: "2"})
    fill(sshd, "", {"outside": "1", "escaped": "1"})
    fill(sshd, "links", {"a": "1"})
    (sshd.root / "links/file").symlink_to("a")
    (sshd.root / "links/folder").symlink_to("../plain")
    fill(sshd, "many", {f"{number:04}": "" for number in range(1005)})
    minio.put_many([f"many/{number:04}" for number in range(1005)])
    fill(minio, "marked", {"": "", "bare/": "", "full/": "", "full/a": "1", "empty": ""})
    fill(minio, "units", {"one/END": "", "one/deep/": "", "one/deep/a": "1"})
    last = {"patterns": ["0000", "1004"]}

    with mock_sftp(str(home / "stranger"), Tricky) as port:

        def mock(folder, **login):
            return {"path": f"sftp://u@127.0.0.1:{port}{sshd.root}/{folder}", "sftp": {"host_key": stranger} | login}

        triggers = {
            "key_file": on(sshd, "plain") | {"download_to": None},
            "key_text": on(sshd, "plain", key_file=None, key=locked, passphrase="open sesame"),
            "known_hosts": on(sshd, "plain", host_key=None, known_hosts="known_hosts"),
            "password": mock("plain"),
            "variables": {"path": minio.url("plain"), "s3": {"endpoint": minio.endpoint}},
            "wrong_host": on(sshd, "plain", host_key=stranger),
            "unknown_host": on(sshd, "plain", host_key=None, known_hosts="/dev/null"),
            "wrong_key": on(sshd, "plain", key_file="stranger"),
            "wrong_password": mock("plain", password="wrong horse"),
            "wrong_secret": on(minio, "plain", secret_access_key="wrong secret"),
            "no_folder": on(sshd, "missing"),
            "no_bucket": on(minio, "") | {"path": "s3://missing/plain"},
            "no_tls": on(minio, "plain", endpoint=minio.endpoint.replace("http", "https")),
            "hostile": mock("hostile", password=PASSWORD),
            "changing": mock("changing", password=PASSWORD),
            "long": on(sshd, "long") | {"patterns": ["a", "b*"], "requires": "{{ file.name }}.done"},
            "links": on(sshd, "links") | {"recursive": True},
            "many_sftp": on(sshd, "many") | last,
            "many_flat": on(minio, "many") | last,
            "many_deep": on(minio, "many") | last | {"recursive": True},
            "marked_flat": on(minio, "marked"),
            "marked_deep": on(minio, "marked") | {"recursive": True},
            "units": on(minio, "units") | {"unit": "folder", "patterns": "END"},
            "big_sftp": on(sshd, "big") | {"job": "sums"},
            "big_s3": on(minio, "big") | {"job": "sums"},
        }
        triggers = {name: {"job": "j", "settle": 0, "download_to": "copies"} | keys for name, keys in triggers.items()}
        triggers["units"]["job"] = "copies"
        jobs = {
            "j": filecue.recorder(concurrency=4),
            "sums": {
                "command": [
                    "sh",
                    "-c",
                    'echo "$1" $(sha256sum <"$2") >>sums',
                    "-",
                    "{{ file.sha256 }}",
                    "{{ file.path }}",
                ]
            },
            "copies": {"command": ["cp", "-r", "{{ file.path }}", "unit"]},
        }
        filecue.configure(top={"triggers": triggers, "jobs": jobs})
        filecue.env |= {
            "FILECUE_TRIGGERS__PASSWORD__SFTP__PASSWORD": PASSWORD,
            "FILECUE_TRIGGERS__VARIABLES__S3__ACCESS_KEY_ID": minio.key_id + "\n",
            "FILECUE_TRIGGERS__VARIABLES__S3__SECRET_ACCESS_KEY": minio.secret + "\n",
            # Those of a job, for another store.
            "AWS_ENDPOINT_URL_S3": f"{minio.endpoint}/elsewhere",
            "AWS_SESSION_TOKEN": "of-other-keys",
        }
        filecue.secrets = [PASSWORD, "wrong horse", "wrong secret", "open sesame", locked.splitlines()[2]]
        filecue.secrets += [minio.key_id, minio.secret]
        try:
            filecue.once()
            if not names(filecue, "changing"):
                filecue.once()
        finally:
            filecue.close()
    return filecue


@pytest.mark.parametrize("trigger", ["key_text", "known_hosts", "password", "variables"])
def test_each_way_to_log_in_works(ran, trigger):
    assert seen(ran, trigger) == [("a", "created", "1")]


@pytest.mark.parametrize(
    ("trigger", "advice"),
    [
        ("wrong_host", "host key is not a known one"),
        ("unknown_host", "host key is not a known one"),
        ("wrong_key", "refuses the login"),
        ("wrong_password", "refuses the login"),
        ("wrong_secret", "s3.secret_access_key"),
        ("no_folder", "missing"),
        ("no_bucket", "NoSuchBucket"),
        ("no_tls", "http://"),
    ],
)
def test_source_that_cannot_be_trusted_or_read_says_why_and_starts_nothing(ran, trigger, advice):
    assert advice in trouble(ran, trigger)
    assert seen(ran, trigger) == []


def test_job_gets_the_url_unless_the_file_is_downloaded(ran, sshd):
    attempts = {attempt["trigger"]: attempt for attempt in ran.attempts()}
    assert attempts["key_file"]["files"][0]["path"] == sshd.url("plain/a")
    assert attempts["password"]["files"][0]["path"] == f"{ran.home}/copies/{attempts['password']['id']}/a"


def test_no_credential_is_in_the_log_the_state_or_a_job(ran):
    kept = [path for path in ran.home.rglob("*") if path.is_file() and path != ran.config]
    assert {"log.jsonl", "record.jsonl", "filecue.db"} <= {path.name for path in kept}
    assert [(path, each) for path in kept for each in ran.secrets if each.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("trigger", ["many_sftp", "many_flat", "many_deep"])
def test_every_page_is_listed(ran, trigger):
    assert names(ran, trigger) == ["0000", "1004"]


def test_folder_markers_are_no_files_and_empty_objects_are(ran):
    assert (names(ran, "marked_flat"), names(ran, "marked_deep")) == (["empty"], ["empty", "full/a"])


def test_folder_is_downloaded_whole(ran):
    assert [(ran.home / "unit" / name).read_text() for name in ("END", "deep/a")] == ["", "1"]


def test_links_are_not_followed(ran):
    assert names(ran, "links") == ["a"]


def test_name_that_is_too_long_for_the_server_holds_up_no_other(ran):
    assert (names(ran, "long"), trouble(ran, "long")) == (["a"], "")


def test_large_download_is_whole_and_has_its_checksum(ran):
    digest = hashlib.sha256(BIG.encode()).hexdigest()
    assert (ran.home / "sums").read_text().splitlines() == [f"{digest} {digest} -"] * 2


def test_file_that_changes_as_it_is_downloaded_reaches_no_job_until_it_settles(ran):
    assert seen(ran, "changing") == [("a", "created", "newer")]


def test_name_from_a_server_never_leaves_download_to(ran):
    assert (names(ran, "hostile"), trouble(ran, "hostile")) == (["a"], "")
    assert not [path for path in ran.home.rglob("*") if path.name in ("escaped", "outside")]
    assert list((ran.home / "copies").iterdir()) == []


def test_keys_with_control_characters_run_and_are_moved_in_a_real_store(filecue, minio):
    minio.put_many([f"odd +é/{number:04}" for number in range(1001)])
    fill(minio, "odd +é", {"0\t\rb.csv": "1", "a +%41.csv": "2", "sub/\x01.csv": "3"})
    keys = on(minio, "odd +é") | {"patterns": "*.csv", "recursive": True, "on_success": {"move": "/odd-done"}}
    assert configure(filecue, {"t": keys}, download_to="copies").once() == 0
    safe = {"0+x09++x0d+b.csv": "1", "a +%41.csv": "2", "sub/+x01+.csv": "3"}
    assert seen(filecue, "t") == [(name, "created", text) for name, text in safe.items()]
    assert minio.headers("odd-done/sub/\x01.csv")["content-length"] == "1"
    assert minio.headers("odd +é/sub/\x01.csv")["etag"] is None


def test_listing_that_fails_halfway_deletes_nothing(filecue, bucket):
    fill(bucket, "in", dict.fromkeys("abcd", "x"))
    triggers = {"flat": {}, "deep": {"recursive": True}}
    configure(filecue, triggers, **on(bucket, "in"), events=ALL_EVENTS, poll="50ms").start().wait_attempts(8, "end")
    filecue.wait_idle()
    bucket.before = lambda request: "continuation-token" in request.query and error(500, "InternalError")
    wait_for(lambda: all("InternalError" in trouble(filecue, name) for name in triggers))
    bucket.put("in/e", "x")
    bucket.remove("in/c")
    bucket.before = lambda _: None
    filecue.wait_attempts(12)
    filecue.wait_idle()
    expected = sorted([("c", "deleted", None), *((name, "created", None) for name in "abcde")])
    assert seen(filecue, "flat") == seen(filecue, "deep") == expected


def test_large_tree_that_is_listed_by_its_top_folders_shows_each_change_and_no_other(filecue, minio):
    minio.put_many([f"large/top/{number}" for number in range(1001)])
    fill(minio, "large", {"top/deep/kept.csv": "1", "old/gone.csv": "2"})
    configure(filecue, {"t": on(minio, "large")}, recursive=True, patterns="*.csv", events=ALL_EVENTS, poll="100ms")
    filecue.start().wait_attempts(2, "end")
    minio.remove("large/old/gone.csv")
    fill(minio, "large", {"top/deep/er/new.csv": "3", "new.csv": "4"})
    filecue.wait_attempts(5)
    filecue.wait_idle()
    created = ["new.csv", "old/gone.csv", "top/deep/er/new.csv", "top/deep/kept.csv"]
    assert seen(filecue, "t") == sorted(
        [("old/gone.csv", "deleted", None), *((each, "created", None) for each in created)]
    )


def test_multipart_upload_has_one_run_when_it_is_complete(filecue, minio):
    complete = minio.begin_upload("parts/big", "whole")
    minio.put("parts/later", "1")
    configure(filecue, {"t": on(minio, "parts")}, download_to="copies", poll="100ms", on_success={"move": "done"})
    filecue.start().wait_log("file_moved")
    assert names(filecue, "t") == ["later"]
    complete()
    filecue.wait_log("file_moved", 2)
    filecue.wait_passes()
    assert seen(filecue, "t") == [("big", "created", "whole"), ("later", "created", "1")]
    assert minio.contents("parts") == {"done/big": "whole", "done/later": "1"}


def test_failed_file_is_explained_and_retried_where_it_went(filecue, sshd, minio):
    servers = {"sftp": sshd, "s3": minio}
    for server in servers.values():
        server.put("retried/a", "1")
    disposal = {"on_success": {"move": "done"}, "on_failure": {"move": "failed"}, "download_to": "copies"}
    triggers = {"sftp": on(sshd, "retried"), "s3": {"path": minio.url("retried")}}
    filecue.env |= {
        "AWS_ENDPOINT_URL": minio.endpoint,
        "AWS_ENDPOINT_URL_S3": "",
        "AWS_ACCESS_KEY_ID": minio.key_id,
        "AWS_SECRET_ACCESS_KEY": minio.secret,
    }
    assert configure(filecue, triggers, filecue.recorder("test -e go"), **disposal).once() == 1
    filecue.env["FILECUE_CONFIG"] = str(filecue.config)
    assert minio.url("retried/failed/a") in filecue.cli("explain", minio.url("retried/a")).stdout
    filecue.release()
    assert filecue.cli("runs", "retry", *(each["id"] for each in filecue.attempts())).returncode == 0
    assert filecue.once() == 0
    assert sshd.contents("retried") == minio.contents("retried") == {"done/a": "1"}


def test_connection_of_a_replaced_login_is_closed(filecue, sshd):
    def log_in_with(name):
        shutil.copy(sshd.key_file, filecue.home / name)
        filecue.configure(path=sshd.url("rotated"), sftp=sshd.keys["sftp"] | {"key_file": name})

    sshd.make_folder("rotated")
    others = sshd.connections()
    log_in_with("key0")
    filecue.start().wait_log("pass_ended")
    (first,) = sshd.connections() - others
    for number in (1, 2):
        log_in_with(f"key{number}")
        filecue.reload()
        filecue.wait_log("pass_ended", number + 1)
    wait_for(lambda: first not in sshd.connections(), 5)


def test_mount_that_the_server_loses_is_no_deletion(filecue, sshd, mounts):
    fill(sshd, "mounted", {"a": "1"})
    configure(filecue, {"t": on(sshd, "mounted")}, events=ALL_EVENTS, poll="50ms").start().wait_attempts(1, "end")
    mounts.tmpfs(sshd.root / "mounted")
    wait_for(lambda: "filecue accept" in trouble(filecue, "t"), 10)
    (sshd.root / "mounted/b").touch()
    filecue.wait_attempts(2, "end")
    mounts.close()
    filecue.wait_log("source_reachable")
    filecue.wait_idle()
    assert [each for each in seen(filecue, "t") if each[0] == "a"] == [("a", "created", None)]


def test_servers_that_stop_in_a_burst_lose_nothing_and_make_no_false_event(filecue, sshd, minio):
    servers, files = {"sftp": sshd, "s3": minio}, {f"{number:02}": str(number) for number in range(12)}
    triggers, logins = {}, sshd.logins()
    for name, server in servers.items():
        fill(server, "burst", files)
        fill(server, "still", {"a": "1", "sub/b": "2"})
        triggers[name] = on(server, "burst") | {"on_success": {"move": "done"}, "download_to": "copies", "job": name}
        triggers[f"{name}_still"] = on(server, "still") | {"recursive": True, "job": "j"}
    # Those past the middle wait, so that the burst can't be over before the servers stop.
    job = filecue.recorder('[ "$(cat copies/$TRIGGER_RUN_ID/*)" -lt 5 ] || until [ -e go ]; do sleep 0.02; done')
    triggers = {
        name: {"settle": 0, "events": ALL_EVENTS, "poll": "300ms", "order": "name"} | keys
        for name, keys in triggers.items()
    }
    filecue.configure(top={"triggers": triggers, "jobs": {"j": filecue.recorder(), "sftp": job, "s3": job}}).start()
    wait_for(lambda: all(len(seen(filecue, name)) >= 2 for name in triggers))
    assert sshd.logins() == logins + 1
    try:
        for server in servers.values():
            server.stop()
        filecue.release()
        wait_for(lambda: all(trouble(filecue, name) for name in triggers))
        assert all(len(seen(filecue, name)) < len(files) for name in servers)
    finally:
        for server in servers.values():
            server.start()
    filecue.wait_log("file_moved", 2 * len(files), timeout=60)
    for name in triggers:
        filecue.wait_passes(1, trigger=name)
    filecue.wait_idle()
    for name, server in servers.items():
        assert seen(filecue, name) == [(each, "created", text) for each, text in files.items()]
        assert seen(filecue, f"{name}_still") == [("a", "created", None), ("sub/b", "created", None)]
        assert server.contents("burst") == {f"done/{each}": text for each, text in files.items()}
    assert sshd.logins() == logins + 2
    assert minio.secret not in json.dumps(filecue.log())
