"""The service on buckets with odd keys, troubled objects and state from an earlier release."""

import gzip
from zlib import crc32

import pytest

from tests.support.odd_s3 import OddS3, Stored, error
from tests.support.remotes import fill
from tests.support.service import shell, wait_for

pytest_plugins = ["tests.support.s3_backend"]

ODD_KEYS = ["a", "/a", "//a", "./a", "../a", "../../escaped", "x/../a", "x//y/a", "..", "a\tb\0", "+x2f+a", "full/"]


def watch(filecue, store, path="in", job=None, **keys):
    keys = {"path": store.url(path), "settle": 0, "download_to": "copies"} | store.keys | keys
    return filecue.configure(job or filecue.recorder(concurrency=4), **keys)


def given(filecue):
    return [file for attempt in filecue.attempts() for file in attempt["files"]]


@pytest.mark.parametrize("recursive", [True, False])
def test_odd_keys_run_once_under_safe_names_and_are_moved_as_they_are(filecue, odd_store, recursive):
    files = {key: str(number) for number, key in enumerate(ODD_KEYS)}
    below = {} if recursive else {key: files[key] for key in ("x/../a", "x//y/a", "full/")}
    fill(odd_store, "in", files)
    assert watch(filecue, odd_store, recursive=recursive, on_success={"move": "/done"}).once() == 0
    moved = {key: text for key, text in files.items() if key not in below}
    assert sorted(file["content"] for file in given(filecue)) == sorted(moved.values())
    assert all(
        file["path"].startswith(f"{filecue.home}/copies/") and "/../" not in file["path"] for file in given(filecue)
    )
    assert (odd_store.contents("done"), odd_store.contents("in")) == (moved, below)


def test_key_that_starts_with_a_slash_is_not_taken_for_another(filecue, odd_store):
    odd_store.put("/report", "1")
    odd_store.put("report", "2")
    assert watch(filecue, odd_store, "", patterns="*+report", on_success="delete").once() == 0
    assert [(file["relative"], file["content"]) for file in given(filecue)] == [("+x2f+report", "1")]
    assert odd_store.contents("") == {"report": "2"}


def test_troubled_objects_are_named_back_off_and_hold_up_no_other(filecue, odd_store):
    refusals = {
        ("HEAD", "in/broken"): error(500, "InternalError"),
        ("HEAD", "in/foreign"): error(403, "AccessDenied"),
        ("GET", "in/unreadable"): error(500, "InternalError"),
        ("DELETE", "in/locked"): error(403, "AccessDenied"),
    }
    troubled = ["archived", "broken", "foreign", "locked", "unreadable"]
    odd_store.oddities.add("unzips")
    odd_store.before = lambda request: refusals.get((request.method, request.key))
    fill(odd_store, "in", dict.fromkeys([*troubled, "plain"], "1"))
    odd_store.put("in/archived", "1", {"x-amz-storage-class": "GLACIER"})
    odd_store.put("in/zipped", gzip.compress(b"1"), {"content-encoding": "gzip"})
    watch(filecue, odd_store, job=shell("true"), poll="50ms", on_success="delete").start()
    wait_for(lambda: odd_store.names("in") == troubled)

    def told(name, cause):
        return any(f"in/{name}" in str(line) and cause in line.get("reason", "") for line in filecue.log())

    causes = ["is archived", "500", "403", "AccessDenied", "InternalError"]
    wait_for(lambda: all(map(told, troubled, causes)))
    filecue.wait_passes(40)
    assert filecue.log("source_unreachable") == []
    assert max(odd_store.requests[request] for request in [*refusals, ("GET", "in/archived")]) < 40


def test_each_thing_that_is_learnt_is_logged_once(filecue, odd_store):
    odd_store.oddities |= {"refuses_conditions", "no_copy"}
    fill(odd_store, "in", dict.fromkeys("abc", "1"))
    assert watch(filecue, odd_store, on_success={"move": "/done"}).once() == 0
    reasons = sorted(line["reason"].partition(",")[0] for line in filecue.log("server_trait_learnt"))
    assert reasons == ["it makes no copies", "it refuses conditional copies", "it refuses conditional deletions"]


@pytest.mark.parametrize(
    ("oddities", "seconds", "etag"),
    [
        ([], 1_700_000_000, "tag"),
        (["weak_etags", "rounded_times"], 1_700_000_001, 'W/"tag'),
        (["no_etag_in_head", "no_last_modified"], 0, ""),
        (["no_etag_in_listing"], 1_700_000_000, "tag"),
    ],
)
def test_file_that_an_earlier_release_has_run_does_not_run_again(filecue, odd_store, oddities, seconds, etag):
    odd_store.oddities.update(oddities)
    for key in ("in/a", "in/a.done", "in/unit/END"):
        odd_store.objects[key] = Stored(b"1", "tag", 1_700_000_000.7, {})
    common = {"path": odd_store.url("in"), "job": "j", "settle": 0} | odd_store.keys
    triggers = {
        "files": common | {"patterns": "a"},
        "sets": common | {"patterns": "a", "requires": "a.done"},
        "folders": common | {"patterns": "END", "unit": "folder"},
    }
    assert filecue.configure(filecue.recorder(), top={"triggers": triggers}).once() == 0
    # That release recorded what a HEAD said.
    filecue.query(f"UPDATE ledger SET version = '1 {seconds * 10**9 + crc32(etag.encode()) % 10**9} 0'")
    assert filecue.once() == 0
    assert len(filecue.attempts()) == len(triggers)


def test_job_that_fetches_for_itself_gets_the_real_key(filecue, odd_store):
    fill(odd_store, "in", {"/a": "1", "b": "2"})
    filecue.configure(path=odd_store.url("in"), order="name", **odd_store.keys).once()
    assert [(file["path"], file["relative"]) for file in given(filecue)] == [
        ("s3://files/in//a", "+x2f+a"),
        ("s3://files/in/b", "b"),
    ]


def test_triggers_that_are_renamed_together_keep_the_ledgers_of_their_own_stores(filecue, odd_store):
    with OddS3() as other_store:
        odd_store.put("in/a", "1")
        other_store.put("in/a", "22")
        for names in (["a", "b"], ["z", "y"]):
            stores = zip(names, (odd_store, other_store), strict=True)
            triggers = {name: {"path": store.url("in"), "job": "j", **store.keys} for name, store in stores}
            assert filecue.configure(top={"triggers": triggers}).once() == 0
    assert sorted(file["size"] for file in given(filecue)) == [1, 2]


def test_set_waits_for_a_member_that_came_while_the_listing_was_under_way(filecue, odd_store):
    def deliver_behind_the_listing(request, answer):
        if request.method == "LIST" and b"a.done" in answer.body:
            odd_store.after = lambda request, answer: None
            odd_store.put("in/a_2.page", "2")

    fill(odd_store, "in", {"a.dat": "", "a_1.page": "1", "a.done": ""})
    odd_store.after = deliver_behind_the_listing
    requires = ["{{ file.stem }}_*.page", "{{ file.stem }}.done"]
    assert watch(filecue, odd_store, patterns="*.dat", requires=requires).once() == 0
    (lead,) = given(filecue)
    assert sorted(each["relative"] for each in lead["companions"]) == ["a.done", "a_1.page", "a_2.page"]
