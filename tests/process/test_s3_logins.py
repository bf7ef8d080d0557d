"""Keys from profiles, processes, roles and SSO logins, and virtual-hosted addresses. All servers are mocks."""

import hashlib
import json
import re
import time

import pytest

from filecue.config.s3 import S3 as Settings  # noqa: N811
from filecue.sources.protocol import Unreachable
from filecue.sources.remote.s3 import access
from tests.support.odd_s3 import Answer, OddS3, error
from tests.support.s3_backend import backend_of

pytest_plugins = ["tests.support.s3_backend"]

NO_KEYS = {"access_key_id": None, "secret_access_key": None}
START_URL = "http://127.0.0.1/start"
ROLE = "arn:aws:iam::123456789012:role/r"
CONFIG = f"""
[default]
aws_access_key_id = DEFAULT
aws_secret_access_key = secret
[profile partner]
region = eu-north-1
[profile process]
credential_process = sh HOME/keys.sh
[profile role]
role_arn = {ROLE}
source_profile = partner
[profile web]
role_arn = {ROLE}
web_identity_token_file = HOME/token
[profile mfa]
role_arn = {ROLE}
source_profile = partner
mfa_serial = 1
[profile own-store]
services = stores
endpoint_url = http://127.0.0.1:1
[services stores]
s3 =
  endpoint_url = http://127.0.0.1:2
[profile sso]
sso_start_url = {START_URL}
sso_region = us-east-1
sso_account_id = 123456789012
sso_role_name = r
"""


def issue_keys(request):
    """Answer as STS, the SSO portal and a container's agent do."""
    keys = {"AccessKeyId": "ISSUED", "SecretAccessKey": "secret", "SessionToken": "token", "Expiration": in_hours(2)}
    action = re.search(rb"Action=(\w+)", request.body)
    if action:
        name, inner = action[1].decode(), "".join(f"<{key}>{value}</{key}>" for key, value in keys.items())
        inner = f"<Credentials>{inner}</Credentials><AssumedRoleUser><Arn>{ROLE}</Arn></AssumedRoleUser>"
        return Answer(200, f"<{name}Response><{name}Result>{inner}</{name}Result></{name}Response>".encode())
    of_sso = {"accessKeyId": "ISSUED", "secretAccessKey": "secret", "sessionToken": "token"}
    of_sso["expiration"] = int(time.time() + 7200) * 1000
    return Answer(200, json.dumps(keys | {"Token": "token", "roleCredentials": of_sso}).encode())


def in_hours(hours):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + hours * 3600))


def write_keys(home, key_id):
    (home / "credentials").write_text(f"[partner]\naws_access_key_id = {key_id}\naws_secret_access_key = secret\n")


def write_process(home, key_id, hours=2):
    keys = {"Version": 1, "AccessKeyId": key_id, "SecretAccessKey": "secret", "Expiration": in_hours(hours)}
    (home / "keys.sh").write_text(f"echo '{json.dumps(keys)}'")


def write_login(home, hours):
    cache = home / ".aws/sso/cache"
    cache.mkdir(parents=True, exist_ok=True)
    login = {"accessToken": "login", "expiresAt": in_hours(hours)}
    (cache / f"{hashlib.sha1(START_URL.encode()).hexdigest()}.json").write_text(json.dumps(login))


@pytest.fixture(scope="module")
def issuer():
    with OddS3() as server:
        server.before = issue_keys
        yield server


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, issuer):
    """A home folder with AWS's files, in an environment that sends all of botocore's requests to the issuer."""
    home = tmp_path / "home"
    home.mkdir()
    (home / "config").write_text(CONFIG.replace("HOME", str(home)))
    (home / "token").write_text("web-token")
    write_keys(home, "PARTNER")
    write_process(home, "PROCESS")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(home / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(home / "credentials"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", issuer.endpoint)
    monkeypatch.setattr(access, "_LEAST_SECONDS_APART", 0)
    return home


def note_signers(store):
    """Return a list that gets the key's id and the region of each request."""
    signers = []
    store.before = lambda request: signers.append(
        re.search(r"Credential=(\w+)/\d+/([\w-]+)/", request.headers["authorization"]).groups()
    )
    return signers


@pytest.mark.parametrize(
    ("profile", "variables", "signer", "origin"),
    [
        (None, {}, ("DEFAULT", "us-east-1"), "the config file"),
        (None, {"AWS_PROFILE": ""}, ("DEFAULT", "us-east-1"), "the config file"),
        (None, {"AWS_PROFILE": "partner"}, ("PARTNER", "eu-north-1"), 'the credentials file, by the profile "partner"'),
        (
            None,
            {"AWS_PROFILE": "partner", "AWS_ACCESS_KEY_ID": "VARIABLE", "AWS_SECRET_ACCESS_KEY": "secret"},
            ("VARIABLE", "us-east-1"),
            "AWS_ACCESS_KEY_ID",
        ),
        (
            "partner",
            {"AWS_PROFILE": "sso", "AWS_ACCESS_KEY_ID": "VARIABLE", "AWS_SECRET_ACCESS_KEY": "secret"},
            ("PARTNER", "eu-north-1"),
            "the credentials file",
        ),
        ("process", {}, ("PROCESS", "us-east-1"), "credential_process"),
        ("role", {}, ("ISSUED", "us-east-1"), "an assumed role"),
        ("web", {}, ("ISSUED", "us-east-1"), "a role for a web identity"),
    ],
)
async def test_keys_come_from_where_aws_tools_take_them(odd_store, monkeypatch, profile, variables, signer, origin):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    signers = note_signers(odd_store)
    async with backend_of(odd_store, profile=profile, **NO_KEYS) as s3:
        assert (await s3.abilities("/in"))[0].startswith(f"accepts the keys from {origin}")
    assert set(signers) == {signer}


async def test_role_of_a_container_is_used_where_there_are_no_files(odd_store, home, issuer, monkeypatch):
    (home / "config").unlink()
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{issuer.endpoint}/role")
    async with backend_of(odd_store, **NO_KEYS) as s3:
        assert (await s3.abilities("/in"))[0] == "accepts the keys from the container's role"


async def test_lack_of_any_keys_names_the_settings(odd_store, home):
    (home / "config").unlink()
    async with backend_of(odd_store, **NO_KEYS) as s3:
        with pytest.raises(Unreachable, match=r"no keys, and no role; set s3\.access_key_id"):
            await s3.confirm("/in")


@pytest.mark.parametrize(
    ("profile", "message"), [("partnr", 'no profile "partnr"; did you mean "partner"'), ("mfa", "asks for an MFA code")]
)
async def test_unusable_profile_is_refused_before_any_request(odd_store, profile, message):
    async with backend_of(odd_store, profile=profile, **NO_KEYS) as s3:
        with pytest.raises(ValueError, match=f"^s3.profile: .*{message}"):
            s3.vet()


async def test_profile_beside_keys_is_refused(odd_store):
    with pytest.raises(ValueError, match="both a profile and keys"):
        await backend_of(odd_store, profile="partner").__aenter__()


async def test_failing_credential_process_is_named_without_its_output(odd_store, home):
    (home / "keys.sh").write_text("echo hunter22; echo hunter22 >&2; exit 1")
    async with backend_of(odd_store, profile="process", **NO_KEYS) as s3:
        with pytest.raises(Unreachable, match="credential_process has failed") as failure:
            await s3.confirm("/in")
    assert "hunter22" not in str(failure.value)


async def test_keys_are_renewed_before_they_expire(odd_store, home, monkeypatch):
    monkeypatch.setattr(access, "_RECHECK_SECONDS", 0)
    signers = note_signers(odd_store)
    async with backend_of(odd_store, profile="process", **NO_KEYS) as s3:
        for key_id in ("FIRST", "SECOND"):
            write_process(home, key_id, hours=0.1)
            await s3.confirm("/in")
            assert signers[-1][0] == key_id


async def test_rewritten_credentials_file_is_read_when_the_store_refuses_the_old_keys(odd_store, home):
    odd_store.put("in/a", "1")
    async with backend_of(odd_store, profile="partner", **NO_KEYS) as s3:
        await s3.confirm("/in")
        write_keys(home, "ROTATED")
        odd_store.before = lambda request: "PARTNER" in request.headers["authorization"] and error(400, "ExpiredToken")
        assert await s3.exists("/in/a")


def test_expired_sso_login_says_how_to_renew_it_and_needs_no_restart(filecue, odd_store, home, issuer):
    odd_store.put("in/a", "1")
    write_login(home, hours=-1)
    filecue.env |= {"HOME": str(home), "AWS_CONFIG_FILE": str(home / "config"), "AWS_ENDPOINT_URL": issuer.endpoint}
    login = {"endpoint": odd_store.endpoint, "profile": "sso"}
    (line,) = filecue.configure(path=odd_store.url("in"), s3=login, poll="50ms").start().wait_log("source_unreachable")
    assert "aws sso login --profile sso" in line["reason"]
    write_login(home, hours=1)
    filecue.wait_log("run_succeeded")


async def test_store_that_needs_the_bucket_in_its_host_name_says_so_and_works_with_the_setting(odd_store, monkeypatch):
    # The mock is also the proxy, so no name is looked up.
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, odd_store.endpoint)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    odd_store.oddities.add("virtual_hosted")
    odd_store.put("in/a", "1")
    async with backend_of(odd_store) as s3:
        with pytest.raises(Unreachable, match=r"s3\.virtual_hosted = true"):
            await s3.confirm("/in")
    async with backend_of(odd_store, endpoint=f"http://localhost:{odd_store.port}", virtual_hosted=True) as s3:
        await s3.take("/in/a", "/in/b", (await s3.list_folder("/in")).files["a"])
    assert odd_store.contents("") == {"in/b": "1"}


@pytest.mark.parametrize(
    ("bucket", "settings", "address"),
    [
        ("b", {"region": "eu-west-1"}, "s3.eu-west-1.amazonaws.com/b"),
        ("b", {"region": "cn-north-1"}, "s3.cn-north-1.amazonaws.com.cn/b"),
        ("b", {"region": "eusc-de-east-1"}, "s3.eusc-de-east-1.amazonaws.eu/b"),
        ("b", {"virtual_hosted": True}, "b.s3.us-east-1.amazonaws.com"),
        ("a.b", {"virtual_hosted": True}, "s3.us-east-1.amazonaws.com/a.b"),
        ("Old_Name", {"virtual_hosted": True}, "s3.us-east-1.amazonaws.com/Old_Name"),
        ("b", {"profile": "own-store"}, "127.0.0.1:2/b"),
    ],
)
def test_address_is_worked_out_without_a_request(monkeypatch, bucket, settings, address):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    found = access.Access(bucket, Settings(**settings))
    assert found.host + found.path == address
