"""Our signatures, held against those of AWS's own library."""

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials as TheirCredentials
from botocore.utils import percent_encode, percent_encode_sequence

from filecue.sources.remote.s3.signing import Credentials, Request, encode_path, encode_query, signed_headers


@pytest.mark.parametrize("token", ["", "a/b+c=="])
@pytest.mark.parametrize("text", ["a", "a  b+c", "a//./../b", "%2F?#&=", "~*'()!:;@,", "é😀\t\\"])
def test_signature_is_that_of_botocore(text, token):
    query = {"uploads": "", "prefix": text, "list-type": "2"}
    headers = {"x-amz-meta-a": f" {text} ", "x-amz-meta-a-b": ""}
    request = Request("PUT", f"/b/{encode_path(text)}", encode_query(query), headers | {"host": "store:9000"}, b"x")
    ours = signed_headers(request, Credentials("KEY", "s/+", token), "eu-west-1", 1.8e9)

    proof = ours.pop("authorization")
    address = f"http://store:9000/b/{percent_encode(text, safe='/~')}?{percent_encode_sequence(query)}"
    theirs = AWSRequest("PUT", address, ours, b"x")
    theirs.context["timestamp"] = ours["x-amz-date"]
    signer = S3SigV4Auth(TheirCredentials("KEY", "s/+", token), "s3", "eu-west-1")
    assert proof.endswith(signer.signature(signer.string_to_sign(theirs, signer.canonical_request(theirs)), theirs))
