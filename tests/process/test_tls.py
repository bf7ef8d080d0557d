"""Every client trusts the same certificates, whatever the version of Python."""

import base64
import json
import shutil
import ssl
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.authorities import Authority
from tests.support.brokers import add_stream, channel, taken
from tests.support.postgres import Postgres, query
from tests.support.receivers import (
    HOST,
    Certificate,
    MailServer,
    Receiver,
    TlsFront,
    ended,
    in_turn,
    lay_out,
    put,
    reason,
)
from tests.support.service import shell

GOOD = ["root", "intermediate"]
# With the causes as OpenSSL words them.
BAD = {"expired": "certificate has expired", "misnamed": "mismatch", "stranger": "unable to get local issuer"}
S3_CAUSES = {"expired": "has expired", "misnamed": "is for another name", "stranger": "is not trusted"}


class Case(NamedTuple):
    ca_file: str
    served: Certificate


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("root"), "root")


@pytest.fixture(scope="module")
def cases(tmp_path_factory, root):
    intermediate = Authority(tmp_path_factory.mktemp("intermediate"), "intermediate", root)
    return {
        "root": Case(root.file, root.issue("server")),
        "intermediate": Case(intermediate.file, intermediate.issue("server")),
        "expired": Case(root.file, root.issue("expired", days_left=-1)),
        "misnamed": Case(root.file, root.issue("misnamed", address="127.0.0.9")),
        # To trust an intermediate is not to trust its root.
        "stranger": Case(intermediate.file, root.issue("stranger")),
    }


def kubernetes_job(path, url, authority):
    kubeconfig = {
        "clusters": [{"name": "a", "cluster": {"server": url} | authority}],
        "users": [{"name": "a", "user": {"token": "none"}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    }
    path.write_text(json.dumps(kubeconfig))
    return {"kubernetes": {"kubeconfig": path, "cronjob": "nightly"}}


@pytest.fixture
def send_to_all(filecue, serve, nats_server):
    """Starts a run for each kind of destination but AMQP."""

    def send(case):
        web = serve(Receiver(case.served.context()))
        web.answers["apis"] = in_turn(403)
        nats = nats_server("--tls", "--tlscert", case.served.file, "--tlskey", case.served.key)
        trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusting.check_hostname = False
        trusting.verify_mode = ssl.CERT_NONE
        add_stream(nats, "files", tls=trusting)
        trust = {"ca_file": case.ca_file}
        embedded = {"certificate-authority-data": base64.b64encode(Path(case.ca_file).read_bytes()).decode()}
        jobs = {
            "webhook": {"webhook": {"url": f"{web.url}/hook"} | trust},
            "mail": {"email": "team@example.com"},
            "nats": {"nats": {"url": f"tls://{HOST}:{nats.port}", "subject": "files.x"} | trust},
            "kubernetes": kubernetes_job(filecue.home / "first", web.url, {"certificate-authority": case.ca_file}),
            "embedded": kubernetes_job(filecue.home / "second", web.url, embedded),
        }
        filecue.env = {name: value for name, value in filecue.env.items() if not name.lower().endswith("_proxy")}
        lay_out(filecue, jobs, {"smtp": serve(MailServer(case.served)).settings | trust}).start()
        for name in jobs:
            put(filecue, name, "a")

    return send


@pytest.mark.parametrize("name", GOOD)
def test_destinations_trust_a_private_authority(filecue, send_to_all, cases, name):
    send_to_all(cases[name])
    for job in ("kubernetes", "embedded"):
        assert "the API server answered 403" in reason(filecue, "run_waiting", job)
    for job in ("webhook", "mail", "nats"):
        ended(filecue, job)


@pytest.mark.parametrize("name", BAD)
def test_runs_wait_for_a_destination_with_a_bad_certificate_and_name_its_fault(filecue, send_to_all, cases, name):
    send_to_all(cases[name])
    for job in ("kubernetes", "embedded"):
        assert BAD[name] in reason(filecue, "run_waiting", job)
    for job in ("webhook", "mail", "nats"):
        assert BAD[name] in reason(filecue, "destination_unreachable", job)
    assert not filecue.log("run_failed") + filecue.log("run_succeeded")


@pytest.mark.xdist_group("rabbitmq")
def test_amqp_trusts_a_private_authority_and_waits_for_a_bad_certificate(filecue, serve, rabbitmq, cases):
    channel(rabbitmq, lambda channel: channel.declare_queue("private", durable=True))
    jobs = {}
    for name, case in cases.items():
        front = serve(TlsFront(case.served, rabbitmq.plain_port))
        url = rabbitmq.tls_url.replace(f":{rabbitmq.port}/", f":{front.port}/")
        jobs[name] = {"amqp": {"url": url, "routing_key": "private", "ca_file": case.ca_file}}
    lay_out(filecue, jobs).start()
    for name in jobs:
        put(filecue, name, "a")
    for name, cause in BAD.items():
        assert cause in reason(filecue, "destination_unreachable", name)
    for name in GOOD:
        ended(filecue, name)
    assert len(taken(rabbitmq, "private")) == len(GOOD)


def test_s3_names_the_fault_of_a_bad_certificate(filecue, serve, cases):
    triggers = {}
    for name in S3_CAUSES:
        store = serve(Receiver(cases[name].served.context()))
        keys = {"endpoint": store.url, "access_key_id": "id", "secret_access_key": "key"}
        triggers[name] = {"path": f"s3://{name}/in", "s3": keys | {"ca_file": cases[name].ca_file}}
    filecue.configure_each(triggers, {"j": shell("true")}).spawn()
    reasons = {line["trigger"]: line["reason"] for line in filecue.wait_log("source_unreachable", len(triggers))}
    for name, cause in S3_CAUSES.items():
        assert f"its certificate {cause}" in reasons[name]


@pytest.fixture(scope="module")
def secure_postgres(cases):
    with closing(Postgres(certificate=cases["root"].served)) as server:
        yield server


@pytest.fixture
def connect(filecue, secure_postgres):
    """Has PostgreSQL show a certificate, and gives the state these options."""

    def prepare(served, options):
        secure_postgres.change_certificate(served)
        filecue.env["FILECUE_STATE"] = f"{secure_postgres.url()}?{options}"
        filecue.env["HOME"] = str(filecue.home)
        return filecue

    return prepare


@pytest.mark.parametrize("name", GOOD)
def test_postgresql_trusts_a_private_authority(connect, cases, name):
    assert connect(cases[name].served, f"sslmode=verify-full&sslrootcert={cases[name].ca_file}").once() == 0


@pytest.mark.parametrize("name", BAD)
def test_postgresql_names_the_fault_of_a_bad_certificate(connect, cases, name):
    assert BAD[name] in connect(cases[name].served, f"sslmode=verify-full&sslrootcert={cases[name].ca_file}").refusal()


def test_postgresql_checks_only_the_authority_with_verify_ca(connect, cases, root):
    assert connect(cases["misnamed"].served, f"sslmode=verify-ca&sslrootcert={root.file}").once() == 0


def test_postgresql_takes_tls_settings_from_variables_and_the_home_folder(filecue, connect, cases, root):
    served = cases["root"].served
    connect(served, "application_name=test").env["PGSSLMODE"] = "verify-full"
    folder = filecue.home / ".postgresql"
    folder.mkdir()
    shutil.copy(root.file, folder / "root.crt")
    shutil.copy(root.revoke(served), folder / "root.crl")
    assert "certificate revoked" in filecue.refusal()


def test_postgresql_gets_the_client_certificate_and_the_protocol_version(
    filecue, connect, secure_postgres, root, cases
):
    client = root.issue("client")
    options = f"sslrootcert={root.file}&sslcert={client.file}&sslkey={client.key}&ssl_max_protocol_version=TLSv1.2"
    query(secure_postgres.url(), f"ALTER SYSTEM SET ssl_ca_file = '{shutil.copy(root.file, secure_postgres.home)}'")
    connect(cases["root"].served, f"sslmode=verify-full&{options}").start()
    sessions = "SELECT DISTINCT client_dn, version FROM pg_stat_ssl NATURAL JOIN pg_stat_activity"
    assert query(secure_postgres.url(), f"{sessions} WHERE application_name = 'filecue'") == [("/CN=client", "TLSv1.2")]
    filecue.stop()
