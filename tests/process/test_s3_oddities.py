"""Stores that list, describe, copy and delete in other ways than AWS on a good day."""

import asyncio
import re
import time

import pytest

from filecue.sources.protocol import Unreachable
from filecue.sources.remote.backend import Changed, Denied
from filecue.sources.remote.s3 import client, copying
from tests.support.odd_s3 import HANG_UP, Answer, error
from tests.support.remotes import fill
from tests.support.s3_backend import read_all

pytest_plugins = ["tests.support.s3_backend"]

FILES = dict.fromkeys(["a b", "a+b", "c%41", "d", "e/f", "e/g", "h", "i/j", "k"], "1")
PAGING = ["empty_pages", "ignores_list_v2", "refuses_list_v2", "stuck_token", "unsorted", "encodes_silently"]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_RETRY_SECONDS", 0.001)


def answer_with(store, method, key, answer):
    store.before = lambda request: (request.method, request.key) == (method, key) and answer


async def move(s3):
    version = await s3.version("/in/a")
    await s3.take("/in/a", "/in/.filecue-1", version)
    await s3.publish("/in/.filecue-1", "/done/a", version.size)


@pytest.mark.parametrize("oddity", PAGING)
async def test_every_key_is_listed_however_the_store_pages(odd_store, s3, oddity):
    odd_store.oddities |= {oddity, "small_pages"}
    fill(odd_store, "in", FILES)
    folder, tree = await s3.list_folder("/in"), await s3.list_tree("/in")
    assert (sorted(folder.files), folder.subfolders) == (["a b", "a+b", "c%41", "d", "h", "k"], {"e", "i"})
    assert {f"{path}/{name}".lstrip("/") for path, each in tree.items() for name in each.files} == FILES.keys()


@pytest.mark.parametrize("oddities", [[], ["ignores_encoding"], ["ignores_list_v2"]], ids=str)
async def test_key_that_xml_cannot_hold_is_listed(odd_store, s3, oddities):
    odd_store.oddities |= {*oddities, "small_pages"}
    fill(odd_store, "in", dict.fromkeys(["a\x01 +", "b", "c\x02 +", "d\r"], "1"))
    assert sorted((await s3.list_folder("/in")).files) == ["a+x01+ +", "b", "c+x02+ +", "d+x0d+"]


SPOILT_LISTINGS = {
    "empty": lambda answer: Answer(200),
    "error": lambda answer: error(200, "InternalError"),
    "web page": lambda answer: Answer(200, b"<html><body>Sign in</body></html>"),
    "half": lambda answer: Answer(200, answer.body[: answer.body.rindex(b"<Contents>")]),
    "cut": lambda answer: answer._replace(cut_at=100),
    "endless": lambda answer: Answer(200, b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"),
}


@pytest.mark.parametrize("spoil", SPOILT_LISTINGS.values(), ids=SPOILT_LISTINGS)
async def test_200_that_is_no_whole_listing_is_not_taken_for_one(odd_store, s3, spoil):
    fill(odd_store, "in", FILES)
    odd_store.after = lambda _, answer: spoil(answer)
    with pytest.raises(Unreachable):
        await s3.list_tree("/in")


@pytest.mark.parametrize("element", [b"Size", b"LastModified"])
async def test_entry_that_lacks_an_attribute_gets_it_from_a_head(odd_store, s3, element):
    odd_store.put("in/a", "123")
    version = await s3.version("/in/a")
    odd_store.after = lambda _, answer: answer._replace(
        body=re.sub(b"<%s>.*</%s>" % (element, element), b"", answer.body)
    )
    assert (await s3.list_folder("/in")).files == {"a": version}


@pytest.mark.parametrize(
    "oddity",
    [
        "weak_etags",
        "unquoted_etags",
        "no_etag_in_head",
        "no_last_modified",
        "rounded_times",
        "times_apart",
        "no_length",
    ],
)
async def test_object_has_one_version_although_calls_disagree(odd_store, s3, oddity):
    odd_store.oddities.add(oddity)
    odd_store.put("in/a", "123")
    odd_store.objects["in/a"] = odd_store.objects["in/a"]._replace(time=1_700_000_000.7)
    version = await s3.version("/in/a")
    assert (await s3.list_folder("/in")).files == {"a": version}
    assert (version.size, version.mtime // 10**9) == (3, 1_700_000_000)
    assert await read_all(s3, "/in/a", version, 1) == b"23"
    await move(s3)
    assert odd_store.contents("") == {"done/a": "123"}


@pytest.mark.parametrize("oddity", ["weak_etags", "no_etag_in_head", "no_etag_in_listing", "times_apart"])
async def test_upload_of_the_same_size_in_the_same_second_is_another_version(odd_store, s3, oddity):
    odd_store.oddities.add(oddity)
    odd_store.put("in/a", "old")
    await s3.list_folder("/in")
    version = await s3.version("/in/a")
    odd_store.objects["in/a"] = odd_store.objects["in/a"]._replace(content=b"new", tag="other")
    with pytest.raises(Changed):
        await read_all(s3, "/in/a", version)
    assert not await s3.remove("/in/a", version)
    assert odd_store.contents("in") == {"a": "new"}


async def test_look_at_a_listed_object_costs_one_request(odd_store, s3):
    odd_store.put("in/a", "1")
    await s3.list_folder("/in")
    await s3.inspect("/in/a")
    assert odd_store.requests == {("LIST", "in/"): 1, ("HEAD", "in/a"): 1}


@pytest.mark.parametrize("answer", [error(500, "InternalError"), error(403, "AccessDenied"), HANG_UP], ids=str)
async def test_failure_is_the_keys_unless_the_listing_fails_too(odd_store, s3, answer):
    odd_store.put("in/a", "1")
    version = await s3.version("/in/a")
    odd_store.before = lambda request: request.method != "LIST" and answer
    for call in (s3.version("/in/a"), read_all(s3, "/in/a", version), s3.remove("/in/a")):
        with pytest.raises(Denied) as refusal:
            await call
        assert not isinstance(refusal.value, Changed)
    odd_store.before = lambda request: error(503, "ServiceUnavailable") if request.method == "LIST" else answer
    with pytest.raises(Unreachable):
        await s3.version("/in/a")


async def test_expired_token_is_named_although_a_head_has_no_body(odd_store, s3):
    odd_store.before = lambda _: error(400, "ExpiredToken")
    with pytest.raises(Unreachable, match="token has expired"):
        await s3.version("/in/a")


async def test_bucket_in_another_region_names_it(odd_store, s3):
    odd_store.before = lambda _: error(301, "PermanentRedirect")._replace(headers={"x-amz-bucket-region": "eu-west-1"})
    with pytest.raises(Unreachable, match=r's3\.region = "eu-west-1"'):
        await s3.confirm("/in")


@pytest.mark.parametrize("answer", [error(503, "SlowDown"), error(429, "ErrTooManyRequest"), error(200, "SlowDown")])
async def test_request_that_is_throttled_is_sent_again(odd_store, s3, answer):
    odd_store.put("in/a", "1")
    odd_store.before = lambda request: request.method == "PUT" and odd_store.requests["PUT", request.key] < 5 and answer
    await move(s3)
    assert odd_store.contents("") == {"done/a": "1"}


@pytest.mark.parametrize("answer", [error(200, "InternalError"), Answer(200), error(403, "ObjectLocked")], ids=str)
async def test_deletion_that_has_no_effect_is_no_success(odd_store, s3, answer):
    odd_store.put("in/a", "1")
    answer_with(odd_store, "DELETE", "in/a", answer)
    for version in (None, await s3.version("/in/a")):
        with pytest.raises(Denied):
            await s3.remove("/in/a", version)


async def test_deletion_keeps_its_condition_in_a_store_that_wants_etags_without_quotes(odd_store, s3):
    def replace_at_second_try(request):
        if request.method == "DELETE" and odd_store.requests["DELETE", "in/a"] == 2:
            odd_store.put("in/a", "newer")

    odd_store.oddities.add("wants_bare_etags")
    odd_store.put("in/a", "1")
    odd_store.before = replace_at_second_try
    assert not await s3.remove("/in/a", await s3.version("/in/a"))
    assert odd_store.contents("in") == {"a": "newer"}
    assert await s3.remove("/in/a", await s3.version("/in/a"))
    assert odd_store.contents("in") == {}


@pytest.mark.parametrize("key", ["in/.filecue-1", "done/a"])
@pytest.mark.parametrize("is_claimed", [True, False], ids=["reported as the copy", "empty 200"])
async def test_copy_that_has_the_right_size_only_by_chance_costs_no_original(odd_store, s3, key, is_claimed):
    def write_junk(request):
        if (request.method, request.key) != ("PUT", key):
            return None
        odd_store.put(key, "junk")
        claim = f"<CopyObjectResult><ETag>{odd_store.objects[key].tag}</ETag></CopyObjectResult>"
        return Answer(200, claim.encode() if is_claimed else b"")

    odd_store.put("in/a", "ours")
    odd_store.before = write_junk
    with pytest.raises(Denied, match="doesn't hold the same"):
        await move(s3)
    assert "ours" in odd_store.contents("in").values()
    assert (key in odd_store.objects) != is_claimed


async def test_copy_that_has_been_seen_whole_is_not_read_while_its_original_is_locked(odd_store, s3):
    odd_store.oddities.add("encrypts")
    odd_store.put("in/a", "ours")
    answer_with(odd_store, "DELETE", "in/a", error(403, "AccessDenied"))
    with pytest.raises(Denied, match="AccessDenied"):
        await move(s3)
    assert not await s3.is_spare("/in/.filecue-1", "/in/a", await s3.version("/in/a"))
    assert "GET" not in {method for method, _ in odd_store.requests}


async def test_copy_stays_if_another_replica_deletes_its_original_before_it_is_compared(odd_store, s3):
    def overtake(request, answer):
        if request.method == "PUT":
            odd_store.remove("in/a")
            return Answer(200)
        return answer

    odd_store.oddities.add("encrypts")
    odd_store.put("in/a", "ours")
    odd_store.after = overtake
    with pytest.raises(Denied):
        await move(s3)
    assert odd_store.contents("") == {"in/.filecue-1": "ours"}


async def test_copy_that_the_store_vouches_for_is_not_downloaded(odd_store, s3):
    odd_store.oddities.add("encrypts")
    odd_store.put("in/a", "ours")
    await move(s3)
    assert "GET" not in {method for method, _ in odd_store.requests}


@pytest.mark.parametrize("step", [("POST", "uploads"), ("PUT", "partNumber"), ("POST", "uploadId")], ids=str)
@pytest.mark.parametrize("body", [b"", b"<CopyPartResult><ETag>", error(200, "InternalError").body])
async def test_copy_in_parts_that_fails_inside_a_200_leaves_only_the_original(odd_store, s3, monkeypatch, step, body):
    monkeypatch.setattr(copying, "_LARGEST_WHOLE", 0)
    odd_store.put("in/a", "ours")
    odd_store.before = lambda request: request.method == step[0] and step[1] in request.query and Answer(200, body)
    with pytest.raises(Denied):
        await move(s3)
    assert (odd_store.contents(""), odd_store.uploads) == ({"in/a": "ours"}, {})


async def test_copy_may_be_silent_for_longer_than_other_requests(odd_store, s3, monkeypatch):
    monkeypatch.setattr(client, "_READ_SECONDS", 0.5)
    odd_store.put("in/a", "ours")
    odd_store.before = lambda request: (request.method, request.key) == ("PUT", "done/a") and time.sleep(1)
    await move(s3)
    assert (odd_store.contents(""), odd_store.requests["PUT", "done/a"]) == ({"done/a": "ours"}, 1)


@pytest.mark.parametrize("answer", [Answer(504), HANG_UP], ids=str)
async def test_copy_that_a_gateway_cuts_off_is_made_in_parts(odd_store, s3, monkeypatch, answer):
    monkeypatch.setattr(copying, "_SMALLEST_PART", 3)
    odd_store.put("in/a", "0123456789")
    odd_store.before = lambda request: request.method == "PUT" and not request.query and answer
    await move(s3)
    assert odd_store.contents("") == {"done/a": "0123456789"}


@pytest.mark.parametrize("content", ["", "012", "0123456789"])
async def test_store_that_makes_no_copies_gets_an_upload_with_the_metadata(odd_store, s3, monkeypatch, content):
    monkeypatch.setattr(copying, "_SMALLEST_UPLOAD", 3)
    headers = {"content-type": "text/csv", "x-amz-meta-batch": "7"}
    odd_store.oddities.add("no_copy")
    odd_store.put("in/a", content, headers)
    await move(s3)
    assert (odd_store.contents(""), odd_store.objects["done/a"].headers) == ({"done/a": content}, headers)


@pytest.mark.parametrize("twin", [None, "same", "else"])
@pytest.mark.parametrize("key", ["in//a", "in/./a", "in/x/../a"])
async def test_key_that_a_proxy_resolves_is_never_taken_for_another(odd_store, s3, key, twin):
    odd_store.oddities.add("tidies_paths")
    odd_store.put(key, "same")
    ((path, version),) = [
        (f"/{folder}/{name}", version)
        for folder, each in (await s3.list_tree("")).items()
        for name, version in each.files.items()
    ]
    if twin:
        odd_store.objects["in/a"] = odd_store.objects[key]._replace(content=twin.encode())
    before = odd_store.contents("")
    results = await asyncio.gather(
        s3.inspect(path),
        read_all(s3, path, version),
        s3.remove(path, version),
        s3.take(path, "/in/.filecue-1", version),
        return_exceptions=True,
    )
    assert all(isinstance(each, Denied) and "no request reaches it" in str(each) for each in results), results
    assert odd_store.contents("") == before


async def test_empty_key_is_never_sent_as_a_request_about_the_bucket(odd_store, s3):
    with pytest.raises(Denied):
        await s3.remove("/+empty+")
    assert not odd_store.requests


@pytest.mark.parametrize(
    ("path", "doubts"),
    [
        ("/exports/daily", []),
        ("/marked", []),
        ("", []),
        ("/exports/dialy", ["nearest prefix that exists is s3://files/exports/daily/"]),
        ("/EXPORTS/Daily", ["nearest prefix that exists is s3://files/exports/daily/"]),
        ("/exports/zzz/deeper", ["nearest prefix that exists is s3://files/exports/"]),
        ("/zzz", ["no key lies under s3://files/zzz/"]),
        ("/exports/orders", ["no key lies under", "doesn't match s3://files/exports/orders-1.csv"]),
    ],
)
async def test_prefix_without_keys_is_doubted(odd_store, s3, path, doubts):
    fill(odd_store, "exports", {"daily/a": "1", "orders-1.csv": "2"})
    odd_store.put("marked/", "")
    found = await s3.doubts(path)
    assert len(found) == len(doubts), found
    assert all(part in doubt for part, doubt in zip(doubts, found, strict=True)), found


async def test_prefix_is_doubted_also_by_keys_that_may_list_nothing_else(odd_store, s3):
    odd_store.before = lambda request: request.key != "a/b/" and error(403, "AccessDenied")
    assert await s3.doubts("/a/b") == ["no key lies under s3://files/a/b/"]


async def test_abilities_are_found_without_a_write(odd_store, s3):
    odd_store.oddities |= {"refuses_list_v2", "skewed_clock", "no_etag_in_head", "no_etag_in_listing"}
    odd_store.put("in/a", "1")
    phrases = "\n".join(await s3.abilities("/in"))
    for expected in ("keys from the settings", "version 1", "by its clock", "no ETag", "learnt at first use"):
        assert expected in phrases
    assert {method for method, _ in odd_store.requests} == {"LIST", "HEAD"}


@pytest.mark.parametrize(("found", "is_left"), [("", False), ("ou", False), ("xy", True)])
async def test_cut_copy_is_cleared_from_the_target_and_the_object_of_another_is_not(odd_store, s3, found, is_left):
    def copy_badly(request):
        if (request.method, request.key) != ("PUT", "done/a"):
            return None
        odd_store.put("done/a", found)
        return Answer(200)

    odd_store.put("in/a", "ours")
    odd_store.before = copy_badly
    with pytest.raises(Denied, match="doesn't hold the same"):
        await move(s3)
    assert odd_store.contents("") == {"in/.filecue-1": "ours"} | ({"done/a": found} if is_left else {})


async def test_listing_may_have_the_name_that_the_api_model_gives_it(odd_store, s3):
    entry = "<Contents><Key>in/a</Key><Size>1</Size><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
    odd_store.before = lambda _: Answer(200, f"<ListObjectsV2Output>{entry}</ListObjectsV2Output>".encode())
    assert list((await s3.list_folder("/in")).files) == ["a"]
    odd_store.before = lambda _: Answer(200, b"<ListBucketsOutput/>")
    with pytest.raises(Unreachable, match="no listing"):
        await s3.list_folder("/in")
