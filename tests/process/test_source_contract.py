"""What holds for every kind of source. One installation has a trigger for each case, and runs twice."""

import asyncio
import hashlib
import os
import re
import shutil
import time
from contextlib import asynccontextmanager
from itertools import count

import pytest

from filecue.config.triggers import Trigger
from filecue.rules.intents import Intent
from filecue.rules.runs import RunFile
from filecue.rules.selection import Selection, Spec
from filecue.rules.values import Fingerprint, Place
from filecue.sources import kinds
from filecue.sources.remote.s3 import copying
from tests.support import odd_s3, odd_sftp
from tests.support.remotes import fill
from tests.support.service import HOLD, Filecue, wait_for

pytest_plugins = ["tests.support.remotes"]
pytestmark = pytest.mark.xdist_group("remotes")

ODD = ["a b", "a+b", "100%", "%41", "q?x=1#y", "-rf", "$(id)", "<&>'\"", "é日本", "[1]*", "back\\slash", "~", " edge "]
# An object's key is text without control characters.
ODDER = ["new\nline", "caf\udce9"]
TREE = {"a": "1", "sub/b": "2", "sub/deep/c": "3"}
CONTROL = {"type": "control", "patterns": "*.trg", "on_success": {"move": "done"}}
CONDITION = {"type": "condition"}
UNIT = {"unit": "folder", "patterns": "END"}
RUNS = {"ready/a": "12", "ready/deep/b": "345", "ready/END": "", "open/a": "1"}
# By trigger, whose folder has its name: its keys, and the files that it finds at first.
CASES = {
    "events": ({"events": ["created", "modified", "deleted"]}, {"same": "1", "changed": "1", "removed": "1"}),
    "content": ({"compare": "content"}, {"resent": "1", "changed": "1"}),
    "flat": ({}, TREE),
    "deep": ({"recursive": True, "events": ["created", "deleted"]}, TREE),
    "limited": ({"recursive": True, "max_depth": 1}, TREE),
    "control": (CONTROL | {"working_folder": "work"}, {"go.trg": "region=north", "data.csv": "1"}),
    "sets": (
        {"patterns": "*.csv", "checksum": "{{ file.name }}.md5", "on_success": {"move": "done"}},
        {"good.csv": "1", "good.csv.md5": hashlib.md5(b"1").hexdigest(), "late.csv": "2"}
        | {"bad.csv": "3", "bad.csv.md5": hashlib.md5(b"other").hexdigest()},
    ),
    "unit": (UNIT, RUNS),
    "unit_moved": (UNIT | {"on_success": {"move": "done"}}, RUNS),
    "unit_deleted": (UNIT | {"on_success": "delete"}, RUNS),
    "count": (CONDITION | {"check": "file_count", "when": ">= 3"}, {"a": "1", "b": "2"}),
    "used": (CONDITION | {"check": "used_space", "when": "== 3", "recursive": True}, TREE),
    "delete": ({"on_success": "delete"}, {"a": "1"}),
    "stamp": ({"on_success": "timestamp"}, {"a.csv": "1"}),
    "move": ({"on_success": {"move": "done"}, "recursive": True}, {"a": "1", "sub/b": "2"}),
    "failure": ({"job": "fails", "on_success": "delete", "on_failure": {"move": "failed"}}, {"a": "1"}),
    "taken": ({"on_success": {"move": "done"}}, {"a.csv": "new", "done/a.csv": "old", "b.csv": "1", "done/b.csv": "1"}),
    "held_move": ({"job": "holds", "on_success": {"move": "done"}}, {"a": "old"}),
    "held_in_place": ({"job": "holds", "on_success": {"move": "done"}, "working_folder": False}, {"a": "old"}),
    "held_delete": ({"job": "holds", "on_success": "delete"}, {"a": "old"}),
    "odd": ({"on_success": {"move": "done"}, "batch": True}, dict.fromkeys(ODD, "1")),
}
HELD = [name for name, (keys, _) in CASES.items() if keys.get("job") == "holds"]


@pytest.fixture(scope="module", params=["disk", "sshd", "minio", *odd_sftp.VARIANTS, *odd_s3.VARIANTS])
def server(request, tmp_path_factory):
    if isinstance(request.param, str):
        yield request.getfixturevalue(request.param)
        return
    with request.param(tmp_path_factory.mktemp("odd")) as odd_server:
        yield odd_server


def has_oddity(server, *names):
    return server.kind == "sftp" and any(name in getattr(server, "oddities", ()) for name in names)


def needs_times(story):
    if has_oddity(story.server, "no_mtime", "zero_mtime"):
        pytest.skip("without times, a change that keeps the size can't be seen")


def needs_sizes(story):
    if has_oddity(story.server, "no_size"):
        pytest.skip("the server states no sizes")


class Story:
    """What the jobs were given in each of the two runs of the service."""

    def __init__(self, server, filecue):
        self.server = server
        self.filecue = filecue
        self.rounds = []
        # The content of the deleted files that were still there under hidden names after the second run.
        self.lingered = []

    def configure(self):
        filecue, server, triggers = self.filecue, self.server, {}
        for name, (keys, files) in CASES.items():
            if server.kind == "s3" and name.startswith("unit_"):
                continue
            fill(server, name, files)
            keys = {"path": server.url(name), "job": "j", "settle": 0} | server.keys | keys
            if server.kind == "local":
                # Relative folders would start at the config file.
                for key in {"on_success", "on_failure"} & keys.keys():
                    if isinstance(keys[key], dict):
                        keys[key] = {"move": server.url(f"{name}/{keys[key]['move']}")}
                keys |= {"working_folder": server.url(f"{name}/work")} if keys.get("working_folder") else {}
            elif keys.get("type") != "condition":
                keys["download_to"] = "copies"
            triggers[name] = keys
        fill(server, "odd", dict.fromkeys([] if server.kind == "s3" else ODDER, "1"))
        jobs = {
            "j": filecue.recorder(concurrency=4, params={"region": "none"}),
            "fails": filecue.recorder("false"),
            "holds": filecue.recorder(HOLD, concurrency=len(HELD)),
        }
        filecue.configure(top={"triggers": triggers, "jobs": jobs})

    def play(self):
        filecue, server = self.filecue, self.server
        filecue.spawn("run", "--once", "--config", filecue.config)
        wait_for(lambda: all(map(self._has_begun, HELD)) or filecue.process.poll())
        for name in HELD:
            server.put(f"{name}/a", "new")
        filecue.release()
        assert filecue.process.wait(60) == 1
        self.rounds.append(filecue.attempts())

        fill(server, "events", {"changed": "2", "new": "3"})
        fill(server, "content", {"resent": "1", "changed": "2"})
        fill(server, "sets", {"late.csv.md5": hashlib.md5(b"2").hexdigest()})
        fill(server, "count", {"c": "3"})
        fill(server, "control", {"go.trg": "region=south"})
        server.remove("events/removed")
        server.remove("deep/sub/deep/c")
        filecue.once()
        self._outlast_lingering()
        self.rounds.append(filecue.attempts()[len(self.rounds[0]) :])

    def _has_begun(self, trigger):
        return any(attempt["trigger"] == trigger for attempt in self.filecue.attempts())

    def _outlast_lingering(self):
        """Make the disposals older than their 30 guard windows, and let another run finish them."""
        left = [each for trigger in ("delete", "held_delete", "unit_deleted") for each in self.left(trigger)]
        self.lingered = sorted(text for name, text in left if name.startswith(".filecue-"))
        if self.lingered:
            self.filecue.query("UPDATE lingering SET since = since - 60")
            self.filecue.once()

    def attempts(self, trigger, number=None):
        rounds = self.rounds if number is None else [self.rounds[number]]
        return [attempt for attempts in rounds for attempt in attempts if attempt["trigger"] == trigger]

    def files(self, trigger, number=None):
        return [file for attempt in self.attempts(trigger, number) for file in attempt["files"]]

    def seen(self, trigger, number=None):
        return sorted((file["relative"], file["event"], file["content"]) for file in self.files(trigger, number))

    def names(self, trigger, number=None):
        return sorted(file["relative"] for file in self.files(trigger, number))

    def left(self, trigger):
        """With each time stamp as `@`."""
        contents = self.server.contents(trigger)
        return sorted((re.sub(r"\W?\d{8}T[\dZ]+", "@", name), text) for name, text in contents.items())


@pytest.fixture(scope="module")
def story(server, tmp_path_factory):
    made = Story(server, Filecue(tmp_path_factory.mktemp("contract")))
    try:
        made.configure()
        made.play()
    finally:
        made.filecue.close()
    return made


def test_files_are_created_modified_and_deleted_once_each(story):
    needs_times(story)
    assert story.seen("events", 0) == [(name, "created", "1") for name in ("changed", "removed", "same")]
    assert story.seen("events", 1) == [
        ("changed", "modified", "2"),
        ("new", "created", "3"),
        ("removed", "deleted", None),
    ]


def test_comparing_content_ignores_a_file_that_is_sent_again(story):
    needs_times(story)
    assert story.seen("content", 1) == [("changed", "modified", "2")]


def test_subfolders_are_entered_as_far_as_asked(story):
    assert (story.names("flat"), story.names("limited")) == (["a"], ["a", "sub/b"])
    assert story.seen("deep", 0) == [(name, "created", text) for name, text in TREE.items()]
    assert story.seen("deep", 1) == [("sub/deep/c", "deleted", None)]


def test_control_file_is_claimed_and_gives_its_params_each_time(story):
    assert [attempt["params"]["region"] for attempt in story.attempts("control")] == ["north", "south"]
    assert story.left("control") == [
        ("data.csv", "1"),
        ("done/go.trg", "region=north"),
        ("done/go@.trg", "region=south"),
    ]


def test_set_runs_and_moves_only_with_its_right_checksum(story):
    assert (story.names("sets", 0), story.names("sets", 1)) == (["good.csv"], ["late.csv"])
    assert [each["relative"] for each in story.files("sets")[0]["companions"]] == ["good.csv.md5"]
    moved = [f"done/{name}.csv{end}" for name in ("good", "late") for end in ("", ".md5")]
    assert story.server.names("sets") == ["bad.csv", "bad.csv.md5", *moved]


def test_folder_runs_once_when_it_has_its_marker(story):
    needs_sizes(story)
    assert [(file["relative"], file["size"]) for file in story.files("unit")] == [("ready", 5)]


# On S3 it is a config error.
@pytest.mark.parametrize("server", ["disk", "sshd"], indirect=True)
def test_folder_is_moved_or_deleted_whole(story):
    assert dict(story.left("unit_moved")) == {re.sub("^ready", "done/ready", name): text for name, text in RUNS.items()}
    assert story.left("unit_deleted") == [("open/a", "1")]


def test_condition_fires_when_it_comes_to_hold(story):
    needs_sizes(story)
    assert [len(story.attempts(name, number)) for name in ("count", "used") for number in (0, 1)] == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("trigger", "runs", "left"),
    [
        ("flat", 1, TREE),
        ("delete", 1, {}),
        ("stamp", 1, {"a@.csv": "1"}),
        ("move", 2, {"done/a": "1", "done/sub/b": "2"}),
        ("failure", 1, {"failed/a": "1"}),
    ],
)
def test_disposal_follows_the_outcome_and_starts_no_run(story, trigger, runs, left):
    assert (len(story.attempts(trigger)), story.left(trigger)) == (runs, sorted(left.items()))


def test_deleted_files_linger_only_on_an_sftp_server(story):
    needs_times(story)
    lingers = story.server.kind == "sftp" and not has_oddity(story.server, "no_rename")
    assert story.lingered == (["", "1", "12", "345", "new"] if lingers else [])


def test_move_overwrites_nothing_even_if_it_is_alike(story):
    assert story.left("taken") == [
        ("done/a.csv", "old"),
        ("done/a@.csv", "new"),
        ("done/b.csv", "1"),
        ("done/b@.csv", "1"),
    ]


@pytest.mark.parametrize(("trigger", "left"), [("held_in_place", [("done/a", "new")]), ("held_delete", [])])
def test_file_that_changes_during_its_job_gets_another_run_before_disposal(story, trigger, left):
    needs_times(story)
    assert [file["content"] for file in story.files(trigger)] == ["old", "new"]
    assert story.left(trigger) == left


def test_file_that_is_replaced_during_its_job_is_moved_too_only_if_it_was_taken_aside(story):
    needs_times(story)
    assert [file["content"] for file in story.files("held_move")] == ["old", "new"]
    both = [("done/a", "old"), ("done/a@", "new")]
    assert story.left("held_move") == (both if story.server.kind == "local" else [("done/a", "new")])


def test_odd_names_reach_the_job_and_the_target_unchanged(story):
    names = ODD + ([] if story.server.kind == "s3" else ODDER)
    assert set(ODD) <= set(story.names("odd"))
    assert len(story.files("odd")) == len(names)
    assert {file["content"] for file in story.files("odd") if file["relative"] in ODD} == {"1"}
    assert story.server.names("odd") == sorted(f"done/{name}" for name in names)


def test_no_copy_is_left_behind_but_that_of_the_failed_run(story):
    kept = [] if story.server.kind == "local" else [f".download-{story.attempts('failure')[0]['id']}"]
    assert [path.name for path in (story.filecue.home / "copies").glob("*")] == kept


class Move:
    """One file's disposal, step by step, as the service would take them."""

    def __init__(self, server, folder, source, intent):
        self.server, self.folder, self.source, self.intent = server, folder, source, intent

    async def step(self, **recorded):
        (progress,) = await self.source.dispose([self.intent._replace(**recorded)], ())
        return progress

    async def finish(self):
        progress = await self.step()
        while progress.state == "taken":
            progress = await self.step(taken=True, destination=progress.destination)
        return progress.state

    def put(self, name, text):
        self.server.put(f"{self.folder}/{name}", text)

    def left(self):
        return self.server.contents(self.folder)


@asynccontextmanager
async def move_of(server, request, kind="move", number=0, content="old", **upload):
    folder = re.sub(r"\W", "_", f"{request.node.name}{number}")
    server.put(f"{folder}/a", content, **upload)
    login = {table: {key: str(value) for key, value in keys.items()} for table, keys in server.keys.items()}
    trigger = Trigger.model_validate({"path": server.url(folder), "job": "j"} | login)
    source = kinds.unwatched(server.url(folder), Selection(Spec()), trigger)
    try:
        await source.survey()
        (sight,) = await source.look(["a"])
        file = RunFile("a", "created", Fingerprint(sight.version, None))
        target = server.url(f"{folder}/done") if kind == "move" else None
        yield Move(server, folder, source, Intent(1, file, "1", "run", kind, target, time.time()))
    finally:
        await kinds.disconnect()
        await asyncio.sleep(0)


@pytest.mark.parametrize(("kind", "left"), [("move", {"done/a": "old"}), ("delete", {})])
async def test_each_step_can_be_repeated_after_a_crash(server, request, kind, left):
    async with move_of(server, request, kind) as move:
        first, again = await move.step(), await move.step()
        is_deleted_at_once = kind == "delete" and has_oddity(server, "no_rename")
        assert (first.state, again) == ("taken", first._replace(state="gone") if is_deleted_at_once else first)
        for _ in range(2):
            assert (await move.step(taken=True, destination=first.destination)).state == "done"
            assert move.left() == left


@pytest.mark.parametrize("kind", ["move", "delete"])
async def test_disposal_waits_while_the_server_has_lost_its_mount(sshd, request, mounts, kind):
    async with move_of(sshd, request, kind) as move:
        move.source.place = Place((await move.source.survey()).identity)
        taken = {"taken": True, "destination": (await move.step()).destination}
        mounts.tmpfs(sshd.root / move.folder)
        assert (await move.step(**taken)).state == "failed"
        mounts.close()
        assert (await move.step(**taken)).state == "done"


async def test_move_reaches_another_file_system_of_the_server(sshd, request, mounts):
    async with move_of(sshd, request) as move:
        sshd.make_folder(f"{move.folder}/done")
        mounts.tmpfs(sshd.root / move.folder / "done")
        assert (await move.finish(), move.left()) == ("done", {"done/a": "old"})


async def test_resumed_move_spares_a_new_delivery(server, request):
    async with move_of(server, request) as move:
        await move.step()
        move.put("a", "newer")
        assert (await move.finish(), move.left()) == ("done", {"a": "newer", "done/a": "old"})


async def test_resumed_move_spares_a_file_that_took_its_destination(server, request):
    async with move_of(server, request) as move:
        destination = (await move.step()).destination
        move.put("done/a", "not")
        progress = await move.step(taken=True, destination=destination)
        while progress.state == "taken":
            progress = await move.step(taken=True, destination=progress.destination)
        assert (move.left()["done/a"], sorted(move.left().values())) == ("not", ["not", "old"])


@pytest.mark.parametrize(("kind", "published"), [("move", {"done/a": "old"}), ("delete", {})])
async def test_sftp_mover_that_freezes_before_any_request_destroys_nothing(sshd, request, monkeypatch, kind, published):
    async def is_overtaken(move, point):
        connection, numbers, recorded, outcomes = move.source._backend._connection, count(1), {}, []
        connected = connection._connected

        async def late():
            if next(numbers) == point:
                move.intent = move.intent._replace(**recorded)
                outcomes.append(await move.finish())
                move.put("a", "newer")
            return await connected()

        monkeypatch.setattr(connection, "_connected", late)
        progress = await move.step()
        if not outcomes:
            recorded.update(taken=True, destination=progress.destination)
            await move.step(**recorded)
        assert not outcomes or (outcomes, move.left()) == (["done"], {"a": "newer"} | published), point
        return bool(outcomes)

    for point in count(1):
        async with move_of(sshd, request, kind, point) as move:
            if not await is_overtaken(move, point):
                break
    assert point > 6


async def test_claim_that_is_called_off_puts_the_file_back(server, request):
    async with move_of(server, request) as move:
        await move.step()
        for _ in range(2):
            await move.step(undo=True)
            assert move.left() == {"a": "old"}


@pytest.mark.parametrize(
    ("half_done", "recorded", "left"),
    [
        ({".filecue-1": "old"}, {}, {"done/a": "old"}),
        ({".filecue-1": "old"}, {"undo": True}, {"a": "old"}),
        ({"a": "new", ".filecue-1": "new"}, {}, {"a": "new"}),
    ],
    ids=["given version", "called off", "newer version"],
)
async def test_crash_between_copy_and_deletion_leaves_one_object(minio, request, half_done, recorded, left):
    async with move_of(minio, request) as move:
        for name, text in half_done.items():
            move.put(name, text)
        move.intent = move.intent._replace(**recorded)
        await move.finish()
        assert move.left() == left


async def test_resumed_move_of_a_multipart_upload_spares_a_like_delivery(minio, request):
    async with move_of(minio, request) as move:
        minio.begin_upload(f"{move.folder}/a", "old")()
        (sight,) = await move.source.look(["a"])
        move.intent = move.intent._replace(file=RunFile("a", "created", Fingerprint(sight.version, None)))
        await move.step()
        await asyncio.sleep(1)
        move.put("a", "old")
        assert (await move.finish(), move.left()) == ("done", {"a": "old", "done/a": "old"})


async def test_crash_between_publishing_and_deletion_leaves_one_object(minio, request):
    async with move_of(minio, request) as move:
        destination = (await move.step()).destination
        move.put("done/a", "old")
        assert (await move.step(taken=True, destination=destination)).state == "done"
        assert move.left() == {"done/a": "old"}


async def test_control_file_waits_for_a_like_one_that_took_its_destination(minio, request):
    async with move_of(minio, request) as move:
        destination = (await move.step(exact=True)).destination
        move.put("done/a", "old")
        assert (await move.step(exact=True, watched=True, taken=True, destination=destination)).state == "waits"
        assert len(move.left()) == 2


@pytest.mark.parametrize(
    ("link", "left"),
    [("a", {"done/a": "old"}), ("done/a", {"done/a": "old"}), ("back", {"a": "old"})],
    ids=["taking", "publishing", "putting back"],
)
async def test_rename_that_the_servers_death_has_cut_off_leaves_one_file(sshd, request, link, left):
    async with move_of(sshd, request) as move:
        destination, folder = (await move.step()).destination, sshd.root / move.folder
        os.link(folder / ".filecue-1", folder / link.replace("back", "a"))
        recorded = {"done/a": {"taken": True, "destination": destination}, "back": {"undo": True}}
        move.intent = move.intent._replace(**recorded.get(link, {}))
        await move.finish()
        assert move.left() == left


async def test_resumed_move_spares_a_new_delivery_with_the_same_bytes_and_time(sshd, request):
    async with move_of(sshd, request) as move:
        await move.step()
        shutil.copy2(sshd.root / move.folder / ".filecue-1", sshd.root / move.folder / "a")
        assert (await move.finish(), move.left()) == ("done", {"a": "old", "done/a": "old"})


async def test_files_that_each_have_a_link_elsewhere_are_not_taken_for_one(sshd, request):
    async with move_of(sshd, request) as move:
        await move.step()
        move.put("a", "new")
        folder = sshd.root / move.folder
        shutil.copystat(folder / ".filecue-1", folder / "a")
        for number, name in enumerate((".filecue-1", "a")):
            os.link(folder / name, sshd.root / f"{move.folder}-backup{number}")
        assert (await move.finish(), move.left()) == ("done", {"a": "new", "done/a": "old"})


@pytest.mark.parametrize("in_parts", [False, True])
async def test_marked_or_very_large_object_keeps_its_content_and_metadata(minio, request, monkeypatch, in_parts):
    content = hashlib.shake_128().hexdigest(3 * 1024**2 if in_parts else 1)
    headers = {"content-type": "text/csv", "cache-control": "no-store", "x-amz-meta-batch": "7 of 9"}
    if in_parts:
        monkeypatch.setattr(copying, "_LARGEST_WHOLE", 0)
        monkeypatch.setattr(copying, "_SMALLEST_PART", 5 * 1024**2)
    async with move_of(minio, request, content=content, headers=headers) as move:
        move.intent = move.intent._replace(watched=True)
        assert (await move.finish(), move.left() == {"done/a": content}) == ("done", True)
        found = minio.headers(f"{move.folder}/done/a")
        assert {name: found[name] for name in headers} == headers
        assert found["x-amz-meta-filecue-from"] == f"{minio.bucket}/{move.folder}/.filecue-1"
        assert found["etag"].endswith('-2"') == in_parts


@pytest.mark.parametrize("in_parts", [False, True])
async def test_object_with_headers_that_are_not_ascii_is_read_and_moved(minio, request, monkeypatch, in_parts):
    if in_parts:
        monkeypatch.setattr(copying, "_LARGEST_WHOLE", 0)
    headers = {"content-disposition": 'inline; filename="é.csv"', "content-encoding": "gzip", "x-amz-meta-by": "Zoë"}
    async with move_of(minio, request, headers=headers) as move:
        assert await move.source.read("a", move.intent.given.version) == b"old"
        move.intent = move.intent._replace(watched=True)
        assert (await move.finish(), move.left()) == ("done", {"done/a": "old"})
        found = minio.headers(f"{move.folder}/done/a")
        assert {name: found[name].encode("latin-1").decode() for name in headers} == headers


async def test_copy_in_parts_overwrites_nothing_and_leaves_no_upload_open(minio, request, monkeypatch):
    monkeypatch.setattr(copying, "_LARGEST_WHOLE", 0)
    async with move_of(minio, request) as move:
        destination, copy_parts = (await move.step()).destination, copying.Copier._copy_parts

        def overtaken(*arguments, **options):
            move.put("done/a", "not")
            return copy_parts(*arguments, **options)

        monkeypatch.setattr(copying.Copier, "_copy_parts", overtaken)
        assert (await move.step(taken=True, destination=destination)).reason.endswith("done/a is taken")
        assert move.left() == {".filecue-1": "old", "done/a": "not"}
        assert minio.open_uploads(f"{move.folder}/done/a") == 0


async def test_object_with_no_room_for_a_mark_is_moved_without(minio, request):
    async with move_of(minio, request, headers={"x-amz-meta-note": "x" * 2000}) as move:
        move.intent = move.intent._replace(watched=True)
        assert (await move.finish(), move.left()) == ("done", {"done/a": "old"})
        assert "x-amz-meta-filecue-from" not in minio.headers(f"{move.folder}/done/a")


async def test_object_that_is_replaced_after_the_last_look_is_not_moved(minio, request, monkeypatch):
    async with move_of(minio, request) as move:

        async def replace(_):
            move.put("a", "new")

        # It is called between that look and the copy.
        monkeypatch.setattr(move.source._backend, "make_folders", replace)
        assert (await move.finish(), move.left()) == ("changed", {"a": "new"})
