"""The names that keys get, and the signatures of requests for them."""

from datetime import UTC, datetime
from itertools import product

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials as AwsCredentials

from filecue.sources.remote.s3 import keys, signing

PIECES = ["/", ".", "a", "+", "\t", "\0", "x09", "x2e", "x2f", "x2b", "+x09+", "+x2f+", "+x2e+", "+x2b+", "+empty+"]
TEXTS = ["".join(pieces) for count in (1, 2, 3, 4) for pieces in product(PIECES, repeat=count)]


@pytest.mark.parametrize(
    ("key", "path"),
    [
        ("in//a.csv", "in/+x2f+a.csv"),
        ("/a", "+x2f+a"),
        ("in/../../a", "in/+x2e++x2e++x2f++x2e++x2e++x2f+a"),
        ("in/..", "in/+x2e++x2e+"),
        ("in/", "in/+empty+"),
        ("a\tb", "a+x09+b"),
        ("a+x09+b", "a+x2b+x09+b"),
    ],
)
def test_odd_key_gets_a_safe_name(key, path):
    assert (keys.path_of(key), keys.key_of(path)) == (path, key)


@pytest.mark.parametrize("key", ["a/b.csv", "a+b", "100%2F", ".hidden/...", "a./..b", "é\\", "c+x41+", "a+x2e+b"])
def test_ordinary_key_is_its_own_name(key):
    assert keys.path_of(key) == keys.key_of(key) == key


def test_every_key_has_a_safe_name_of_its_own():
    for key in TEXTS:
        path = keys.path_of(key)
        assert keys.key_of(path) == key
        assert path.isprintable()
        assert not {"", ".", ".."} & set(path.split("/"))


def test_file_that_is_given_a_name_is_listed_under_it():
    for name in TEXTS:
        if name.isprintable() and "/" not in name and name not in (".", ".."):
            assert keys.path_of(keys.key_of(f"done/{name}")) == f"done/{name}"


@pytest.mark.parametrize("key", ["a", "in//../a b+é\t~%"])
def test_signature_is_that_of_the_aws_sdk(key):
    path, query = signing.encode_path(f"/b/{key}"), signing.encode_query({"uploads": "", "prefix": key})
    headers = {"host": "store.test", "x-amz-meta-note": " two  spaces "}
    theirs = AWSRequest("PUT", f"http://store.test{path}?{query}", headers, b"body")
    S3SigV4Auth(AwsCredentials("id", "secret", "token"), "s3", "eu-west-1").add_auth(theirs)
    now = datetime.strptime(theirs.headers["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC).timestamp()
    request = signing.Request("PUT", path, query, headers, b"body")
    ours = signing.signed_headers(request, signing.Credentials("id", "secret", "token"), "eu-west-1", now)
    assert ours["authorization"] == theirs.headers["Authorization"]
