"""The docs are true: their tables come from the models, their links lead somewhere, and their examples run.

Servers on loopback stand in for the hosts that the examples name. The examples for Kubernetes are in tests/cluster.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import pytest

from filecue.config.load import load
from filecue.config.triggers import Trigger
from filecue.system.metrics import Metrics
from tests.support import reference
from tests.support.brokers import add_stream, channel, stored, taken
from tests.support.folders import contents, put
from tests.support.postgres import PASSWORD
from tests.support.receivers import HOST, LOGIN, MailServer, hang_up, in_turn
from tests.support.remotes import fill
from tests.support.service import wait_for

pytest_plugins = ["tests.support.remotes"]

CHECKOUT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))}
SHA256_OF_X = "2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881"


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", PAGES[page].read_text())


def swapped(text, swaps):
    for old, new in swaps.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def test_tables_of_keys_are_current_and_hold_every_key_once():
    shown = []
    for path in PAGES.values():
        assert reference.rewritten(path.read_text()) == path.read_text(), "run `make docs`"
        for model, keys in map(reference.keys_in, reference.TABLE.finditer(path.read_text())):
            shown += [f"{model.__name__}.{key}" for key in keys]
    wanted = {f"{model.__name__}.{key}" for model in reference.models() for key in reference.fields(model)}
    # A disposal's forms have a table of their own.
    assert sorted(shown) == sorted(wanted - {"Disposal.move"})


def test_every_metric_is_documented():
    metrics = [family.name for family in Metrics().registry.collect() if family.name.startswith("filecue_")]
    documented = re.findall(r"`(filecue_\w+?)(?:_total)?[`{]", PAGES["operating"].read_text())
    assert set(metrics) == set(documented)


def test_every_warning_and_error_of_the_log_is_documented():
    code = "".join(path.read_text() for path in CHECKOUT.glob("service/**/*.py"))
    events = set(re.findall(r'\.(?:warning|error)\(\s*"([a-z_]+)"', code))
    docs = "".join(path.read_text() for path in PAGES.values())
    assert len(events) > 20
    assert [event for event in events if f"`{event}`" not in docs] == []


def test_links_lead_to_files_and_headings_and_the_readme_to_every_page():
    def anchors(path):
        headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", path.read_text()))
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for path in PAGES.values():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
            target = path.parent / file if file else path
            assert target.exists(), (path.name, file)
            assert not anchor or anchor in anchors(target), (path.name, file, anchor)
    assert [name for name in PAGES.keys() - {"README"} if f"(docs/{name}.md)" not in PAGES["README"].read_text()] == []


def test_each_setting_for_those_who_migrate_is_valid():
    cells = [row.split(" | ")[-1] for row in PAGES["migrating"].read_text().splitlines() if row.startswith("| ")]
    spans = re.findall(r"`([^`]+)`", "\n".join(cells))
    known = {key for model in reference.models() for key in reference.fields(model)}
    assert {span for span in spans if re.fullmatch("[a-z_]+", span)} - known == {"missed"}
    settings = [tomllib.loads(span) for span in spans if " = " in span]
    assert len(settings) > 30
    for setting in settings:
        Trigger.model_validate({"path": "in", "job": "j"} | setting)


def test_each_config_is_valid_and_has_a_test_that_runs_it(tmp_path):
    for page in PAGES:
        for number, config in enumerate(blocks(page, "toml")):
            (tmp_path / "filecue.toml").write_text(config)
            load(str(tmp_path / "filecue.toml"), {})
            assert page == "kubernetes-jobs" or (page, number) in EXAMPLES


class Stage:
    """An installation in which an example's top folders lie below `home`, and its programs note their arguments.

    It takes no config or script that names another host.
    """

    def __init__(self, filecue):
        self.filecue, self.home = filecue, filecue.home
        self.program("filecue", f'exec {shlex.quote(sys.executable)} -m filecue "$@"')
        filecue.env = {key: value for key, value in filecue.env.items() if not key.lower().endswith("_proxy")}
        filecue.env |= {"PATH": f"{self.home}/bin:{os.environ['PATH']}", "FILECUE_LISTEN": "127.0.0.1:0"}

    def program(self, name, script=None):
        noting = f'echo {name} "$@" >> {self.home}/calls'
        put(self.home, {f"bin/{name}": f"#!/bin/sh\n{script or noting}\n"})
        (self.home / "bin" / name).chmod(0o755)

    def moved_in(self, text):
        # A bucket lies at its endpoint. Without keys, the client would ask the cloud's metadata service for them.
        env = self.filecue.env
        store = env.get("AWS_ACCESS_KEY_ID") and env.get("AWS_ENDPOINT_URL")
        addresses = text.replace("s3://", f"{store}/") if store else text
        hosts = set(re.findall(r"""(?:://(?:[^/@\s]*@)?|\bhost *= *["'])([^/:\s"']+)""", addresses))
        assert hosts <= {HOST}, "swap each host for a server of the test's own"
        return re.sub(r"(?<![\w.])/(data|archive)\b", rf"{self.home}/\1", text)

    def configure(self, config):
        self.filecue.config.write_text(self.moved_in(config))
        settings = tomllib.loads(config)
        for job in settings["jobs"].values():
            if job.get("command", ["sh"])[0] != "sh":
                self.program(job["command"][0])
        for name, trigger in settings["triggers"].items():
            if "://" in trigger["path"]:
                continue
            (self.home / trigger["path"].lstrip("/")).mkdir(parents=True, exist_ok=True)
            if trigger.get("type") != "condition":
                self.filecue.env[f"FILECUE_TRIGGERS__{name.upper()}__SETTLE"] = "0"

    def calls(self):
        """The programs' calls, with `RUNID` for the id in a hidden folder's name."""
        path = self.home / "calls"
        text = path.read_text().replace(str(self.home), "") if path.exists() else ""
        return re.sub(r"(?<=/\.filecue-)[0-9a-f-]{36}(?=/)", "RUNID", text).splitlines()

    def sh(self, script):
        options = {"cwd": self.home, "env": self.filecue.env, "capture_output": True, "text": True}
        result = subprocess.run(["sh", "-ec", self.moved_in(script)], **options)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture
def stage(filecue):
    return Stage(filecue)


# By page and number: the files that come, the calls that follow, and a glob for what is there in the end.
EXAMPLES = {
    ("README", 0): (
        {"data/in/a.csv": "x", "data/in/b.txt": "x"},
        ["load-orders /data/in/.filecue-RUNID/a.csv"],
        "data/done/a.csv",
    ),
    ("configuration", 0): (
        {"data/scans/a.pdf": "x"},
        ["ocr /data/scans/.filecue-RUNID/a.pdf"],
        "archive/2*/[01]*/a.pdf",
    ),
    ("control-files", 0): (
        {"data/customers/go.trg": ""},
        ["make-report --input /data/customers/today.csv"],
        "data/billing/go.trg",
    ),
    ("file-sets", 0): (
        {"data/in/a.xml": "x", "data/in/a.xml.done": "", "data/in/a.xml.sha256": SHA256_OF_X},
        ["book-payments /data/in/.filecue-RUNID/a.xml"],
        "data/done/a.xml.done",
    ),
    ("file-sets", 1): (
        {"data/runs/one/reads": "x", "data/runs/one/RTAComplete.txt": "", "data/runs/two/reads": "x"},
        ["analyse-run /data/runs/.filecue-RUNID/one"],
        "data/archive/one/reads",
    ),
    ("jobs", 0): ({"in/a b.csv": "x", "out/.keep": ""}, [], "out/a b.csv.gz"),
    # These have tests of their own, below.
    **dict.fromkeys([("conditions", 0), ("migrating", 0), ("time", 0), ("time", 1)]),
    **dict.fromkeys([("destinations", 0), ("destinations", 1), ("destinations", 2), ("remote-sources", 0)]),
}


@pytest.mark.parametrize(("page", "number"), [key for key, story in EXAMPLES.items() if story])
def test_example_does_what_its_page_says(filecue, stage, page, number):
    files, calls, result = EXAMPLES[page, number]
    stage.configure(blocks(page, "toml")[number])
    put(stage.home, files | {"tasks.py": "def index(run): pass"})
    assert (filecue.once(), stage.calls()) == (0, calls)
    assert list(stage.home.glob(result))


def test_condition_example_raises_its_alarm_for_a_full_disk(filecue, stage, mounts):
    stage.configure(blocks("conditions", "toml")[0])
    disk = mounts.tmpfs(stage.home / "data", "1m")
    assert (filecue.once(), stage.calls()) == (0, [])
    (disk / "large").write_bytes(bytes(1024**2))
    assert (filecue.once(), stage.calls()) == (0, ["page-operator /data has 0% free"])


@pytest.mark.parametrize("number", [0, 1])
def test_time_example_runs_a_file_on_a_day_that_counts(filecue, stage, number):
    stage.configure(blocks("time", "toml")[number])
    ((name, trigger),) = tomllib.loads(filecue.config.read_text())["triggers"].items()
    today = datetime.now(ZoneInfo(trigger.get("timezone", "UTC"))).date()
    file = f"{trigger['path']}/statement_{today:%Y%m%d}.xml"
    Path(file).write_text("x")
    prefix = f"FILECUE_TRIGGERS__{name.upper()}__"
    filecue.env |= {
        f"{prefix}WINDOWS": '[{"days": "mon-sun"}]',
        f"{prefix}CALENDAR": json.dumps({"skip": [str(today)], "add": []}),
    }
    assert (filecue.once(), stage.calls()) == (0, [])
    filecue.env[f"{prefix}CALENDAR"] = json.dumps({"skip": [], "add": [str(today)]})
    assert filecue.once() == 0
    assert [call.split()[1] for call in stage.calls()] == [file.removeprefix(str(stage.home))]


def test_incron_example_runs_only_what_comes_after_its_start(filecue, stage):
    stage.configure(blocks("migrating", "toml")[0])
    put(stage.home, {"data/in/old": "x"})
    filecue.start().wait_log("pass_ended")
    put(stage.home, {"data/in/new": "x"})
    filecue.wait_log("run_succeeded")
    assert stage.calls() == ["convert-file /data/in/new created"]


def test_no_example_is_staged_with_the_hosts_that_it_names(stage):
    bucket = 'path = "s3://exports/daily"'
    for text in (*blocks("destinations", "toml"), *blocks("remote-sources", "toml"), *blocks("scaling", "sh"), bucket):
        with pytest.raises(AssertionError, match="swap each host"):
            stage.moved_in(text)


def test_webhook_example_sends_its_three_requests_and_takes_airflows_409(filecue, stage, receiver):
    receiver.answers["api"] = in_turn(hang_up, 409)
    stage.configure(re.sub(r"https://[^/]+", receiver.url, blocks("destinations", "toml")[0]))
    put(stage.home, {"data/in/<!channel>.csv": "x"})
    filecue.start().wait_log("run_succeeded", 3)
    event, dag, replay, slack = receiver.requests
    assert (event.target, event.json["type"], event.json["subject"]) == ("/files", "filecue.run", "<!channel>.csv")
    assert (dag.target, dag.headers["Authorization"]) == ("/api/v2/dags/orders/dagRuns", "Bearer TOKEN")
    assert dag.json["dag_run_id"] == replay.json["dag_run_id"] == dag.id
    assert datetime.fromisoformat(dag.json["logical_date"]).tzinfo
    assert dag.json["conf"] == {"path": f"{stage.home}/data/in/<!channel>.csv"}
    assert dag.headers["Content-Type"] == slack.headers["Content-Type"] == "application/json"
    text = {"type": "plain_text", "text": "<!channel>.csv has been loaded"}
    assert (slack.target, slack.json) == ("/services/T000/B000/XXXX", {"blocks": [{"type": "section", "text": text}]})


@pytest.mark.xdist_group("rabbitmq")
def test_broker_example_publishes_to_a_stream_and_a_queue(filecue, stage, nats_server, rabbitmq):
    async def declare(channel):
        queue = await channel.declare_queue("orders")
        await queue.bind(await channel.declare_exchange("files", "topic", durable=True), "orders")

    nats = nats_server()
    add_stream(nats, "files")
    channel(rabbitmq, declare)
    hosts = {"nats:4222": f"{HOST}:{nats.port}", "amqp://user:password@rabbit/vhost": rabbitmq.url}
    stage.configure(swapped(blocks("destinations", "toml")[1], hosts))
    put(stage.home, {"data/in/a.csv": "x"})
    assert filecue.once() == 0
    (streamed,), (queued,) = stored(nats, "files"), taken(rabbitmq, "orders")
    assert (streamed.subject, queued.exchange, queued.routing_key) == ("files.orders", "files", "orders")
    assert [(run["id"], run["files"][0]["path"]) for run in map(json.loads, (streamed.data, queued.body))] == [
        (line["run_id"], f"{stage.home}/data/in/a.csv") for line in filecue.log("run_succeeded")
    ]


def test_mail_example_tells_the_team_of_a_report_and_the_others_of_a_failure(filecue, stage, serve, certificate):
    server = serve(MailServer(certificate))
    swaps = {
        '"mail.example.com"': f'"{HOST}", port = {server.port}, ca_file = "{certificate.file}"',
        '"filecue"': f'"{LOGIN["username"]}"',
        '"secret"': f'"{LOGIN["password"]}"',
    }
    stage.configure(swapped(blocks("destinations", "toml")[2], swaps))
    put(stage.home, {"data/reports/a.pdf": "x"})
    assert filecue.once() == 0
    server.refusals["team@example.com"] = "550 no such user"
    put(stage.home, {"data/reports/b.pdf": "x"})
    assert filecue.once() == 1
    report, notice = server.mails
    assert (report.to, report.message["Subject"]) == (["team@example.com"], "New report: a.pdf")
    assert (report.message["From"], report.is_encrypted) == ("filecue@example.com", True)
    assert sorted(notice.to) == ["finance@example.com", "ops@example.com"]
    assert [(each["event"], Path(each["path"]).name) for each in notice.run["notices"]] == [("failed", "b.pdf")]


@pytest.mark.xdist_group("remotes")
def test_remote_example_loads_from_a_server_and_a_bucket_and_clears_them(filecue, stage, sshd, minio):
    fill(sshd, "outbox", {"a.csv": "partner", "b.txt": "x"})
    fill(minio, "daily", {"c.json": "bucket"})
    known = f"[{HOST}]:{sshd.port} {sshd.host_key}\n"
    put(stage.home, {"etc/id_ed25519": sshd.key_file.read_text(), "etc/known_hosts": known})
    filecue.env |= {
        "AWS_ENDPOINT_URL": minio.endpoint,
        "AWS_ACCESS_KEY_ID": minio.key_id,
        "AWS_SECRET_ACCESS_KEY": minio.secret,
    }
    places = {
        "sftp://orders@sftp.example.com/": sshd.url(""),
        "s3://exports/": minio.url(""),
        "/etc/filecue": stage.home / "etc",
        "/var/tmp/filecue": stage.home / "copies",
    }
    stage.configure(swapped(blocks("remote-sources", "toml")[0], places))
    stage.program("load-orders", f'echo "$(cat "$1") $1" >> {stage.home}/calls')
    filecue.env["FILECUE_TRIGGERS__PARTNER__SETTLE"] = "1s"
    checked = filecue.operate("check")
    assert ("a.csv" in checked, "b.txt" in checked, "c.json" in checked) == (True, False, True)
    assert filecue.once() == 0
    ids = {line["trigger"]: line["run_id"] for line in filecue.log("run_succeeded")}
    assert sorted(stage.calls()) == [
        f"bucket /copies/{ids['bucket']}/c.json",
        f"partner /copies/{ids['partner']}/a.csv",
    ]
    assert sshd.contents("outbox") == {"b.txt": "x", "done/a.csv": "partner"}
    assert (minio.names("daily"), contents(stage.home / "copies")) == ([], {})


def test_control_file_example_overrides_its_param(filecue, stage):
    stage.configure(blocks("control-files", "toml")[0])
    filecue.env["FILECUE_JOBS__REPORT__PARAMS__region"] = "us"
    put(stage.home, {"data/customers/go.trg": blocks("control-files", "properties")[0]})
    assert (filecue.once(), stage.calls()) == (0, ["make-report --input C:/in.txt"])


def test_python_example_gets_the_json_that_is_shown(filecue):
    shown = json.loads(blocks("jobs", "json")[0])
    put(filecue.home, {"tasks.py": blocks("jobs", "python")[0], "in/a.csv": "x"})
    jobs = {"j": {"python": "tasks:load"}, "cat": {"command": ["cat"]}}
    assert (
        filecue.configure(top={"jobs": jobs, "triggers": {"t": filecue.trigger(settle=0, job=["j", "cat"])}}).once()
        == 0
    )
    function, command = filecue.log("run_succeeded")
    assert function["output"].split() == [function["run_id"], str(filecue.inbox / "a.csv")]
    given = json.loads(command["output"])
    assert (given.keys(), given["files"][0].keys()) == (shown.keys(), shown["files"][0].keys())


def test_variables_example_is_enough_on_its_own(stage):
    stage.program("load-orders", 'echo "$PGPASSWORD" > "$1.tmp"')
    put(stage.home, {"data/in/a.csv": "x"})
    stage.sh(
        blocks("configuration", "sh")[0].replace("filecue run", "FILECUE_TRIGGERS__ORDERS__SETTLE=0 filecue run --once")
    )
    assert contents(stage.home / "data") == {"done/a.csv": "x", "in/a.csv.tmp": "secret\n"}


def commands(page, start):
    """Each line of its shell examples that starts so, without its comment."""
    lines = "".join(blocks(page, "sh")).splitlines()
    found = [line.partition("  #")[0].strip() for line in lines if line.startswith(start)]
    assert found
    return found


def test_readmes_watch_counts_the_sample_files(stage):
    put(stage.home, {"examples/inbox/a.csv": "1\n2\n"})
    stage.filecue.env["XDG_STATE_HOME"] = str(stage.home)
    (watch,) = commands("README", "filecue watch")
    assert "2 " + str(stage.home / "examples/inbox/a.csv") in stage.sh(watch.replace(" -- ", " --once -- ") + " 2>&1")


def test_operators_commands_work_on_the_readmes_service(filecue, stage):
    stage.configure(blocks("README", "toml")[0])
    stage.program("load-orders", "exit 1")
    put(stage.home, {"data/in/orders-0101.csv": "x"})
    filecue.env["FILECUE_CONFIG"] = str(filecue.config)
    (run,) = filecue.start().wait_log("run_failed")
    (curl,) = commands("api", "curl")
    assert run["run_id"] in stage.sh(curl.replace("127.0.0.1:8080", filecue.log("started")[0]["listen"]))
    lines = commands("README", ("filecue check", "filecue explain", "filecue status", "filecue dashboard"))
    for line in lines + commands("operating", "filecue runs"):
        line = re.sub(r"[0-9a-f-]{36}", run["run_id"], line).replace("examples/inbox", str(stage.home / "data/in"))
        result = filecue.cli(*shlex.split(line)[1:])
        assert (result.returncode, bool(result.stdout)) == (int("--follow" in line), True), (line, result.stderr)
    wait_for(lambda: len(filecue.log("run_failed")) == 2)


def test_explain_example_prints_what_is_shown(filecue, stage):
    command, shown = blocks("troubleshooting", "console")[0].removeprefix("$ ").split("\n", 1)
    put(stage.home, {"data/in/a.csv": "x"})
    keys = {"path": stage.home / "data/in", "patterns": "*.csv", "requires": "{{ file.name }}.done", "settle": 0}
    filecue.configure(top={"triggers": {"payments": filecue.trigger(**keys)}}).start().wait_log("pass_ended")
    filecue.env["FILECUE_CONFIG"] = str(filecue.config)
    wait_for(lambda: stage.sh(command) == stage.moved_in(shown))


def test_scaling_examples_move_a_state_to_two_replicas(filecue, stage, postgres):
    stage.configure(swapped(blocks("README", "toml")[0], {'on_success = { move = "/data/done" }': ""}))
    put(stage.home, {"data/in/old.csv": "x"})
    assert filecue.once() == 0
    url = postgres.new_database()
    (copy,) = commands("scaling", "filecue state")
    without_password = url.replace(f":{urlsplit(url).password}@", "@")
    copy = swapped(copy, {"postgresql://filecue@db.example.com/filecue": without_password})
    stage.sh(f"PGPASSWORD={PASSWORD} {copy}")

    export, *starts, status = commands("scaling", ("export", "FILECUE_", "filecue status"))
    export = stage.moved_in(swapped(export, {"postgresql://filecue:PASSWORD@db.example.com/filecue": url}))
    filecue.env |= dict([export.removeprefix("export ").split("=", 1)])
    with ExitStack() as stack:
        for number, line in enumerate(starts):
            variable, _, *arguments = shlex.split(re.sub(r":808\d", ":0", line).removesuffix("&"))
            replica = stack.enter_context(closing(filecue.replica(f"replica{number}")))
            replica.env |= dict([variable.split("=")])
            replica.start(*arguments)
        assert [line.split()[0] for line in stage.sh(status).splitlines()[-2:]] == ["Replica", "Replica"]
        put(stage.home, {"data/in/new.csv": "x"})
        wait_for(lambda: stage.calls()[1:])
        assert stage.calls() == ["load-orders /data/in/old.csv", "load-orders /data/in/new.csv"]
