"""Triggers that would take each other's files."""

import re
from datetime import UTC, datetime

import pytest

from filecue.config import sharing
from filecue.config.load import load
from filecue.rules.overlap import shared_path
from tests.support.service import toml

TODAY = "{{ now.strftime('%Y%m%d') }}"
YESTERDAY = "{{ (now - timedelta(days=1)).strftime('%Y%m%d') }}"
DONE, OK = {"requires": "{{ file.name }}.done"}, {"requires": "{{ file.stem }}.ok"}
FOLDER = {"unit": "folder", "patterns": "END"}
DEEP = {"recursive": True}


@pytest.fixture
def read(tmp_path):
    """Each trigger watches `in`. The first one deletes its files."""

    def read(*triggers):
        tables = {f"t{number}": {"path": "in", "job": "j"} | keys for number, keys in enumerate(triggers)}
        tables["t0"] = {"on_success": "delete"} | tables["t0"]
        path = tmp_path / "filecue.toml"
        path.write_text(f'jobs.j.command = ["true"]\ntriggers = {toml(tables)}\n')
        return load(str(path), {})

    return read


def glob(patterns, **keys):
    return {"patterns": patterns} | keys


@pytest.mark.parametrize(
    ("taker", "other", "example"),
    [
        (glob("*.csv"), glob("pay_*"), "in/pay_.csv"),
        (glob("*.csv", on_success="timestamp"), glob("PAY_*"), "in/pay_.csv"),
        (glob("*.csv", on_success="keep", on_failure={"move": "bad"}), glob("pay_*"), "in/pay_.csv"),
        (glob("*.csv", on_success="keep", working_folder="work"), glob("pay_*"), "in/pay_.csv"),
        (glob("*.{xml,csv}", exclude="pay_*.xml"), glob("pay_*"), "in/pay_.csv"),
        (glob("*.csv", **DEEP), glob("pay_*", path="in/a/b"), "in/a/b/pay_.csv"),
        (glob("pay_*", path="in/a"), glob("**/a/*.csv", **DEEP), "in/a/pay_.csv"),
        (glob("*.csv", path="/", **DEEP), glob("pay_*"), "in/pay_.csv"),
        (glob("*.csv", **DONE), glob("*.done"), "in/x.csv.done"),
        (glob("*.pdf"), glob("*.xml", requires="{{ file.stem }}_*.pdf"), "in/_.pdf"),
        (glob("*.csv", **OK), glob("*.xml", **OK), "in/x.ok"),
        (glob("*.csv", requires="{{ params.flag }}", params={"flag": "GO"}), glob("G?"), "in/go"),
        (FOLDER | {"exclude": "*.log"}, glob("*.log", **DEEP), "in/x/x.log"),
        (FOLDER, FOLDER | glob("READY"), "in/x/x"),
        (glob("*.log", **DEEP), FOLDER, "in/x/x.log"),
        (glob("*.csv", path="sftp://u@h:22/in"), glob("pay_*", path="sftp://u@h/in"), "/in/pay_.csv"),
        (glob(f"*_{TODAY}.csv"), glob("pay_*"), r"in/pay_2\d{7}.csv"),
        (glob(f"*_{TODAY}.csv"), glob("*1231.csv"), r"in/_2\d{3}1231.csv"),
        (glob(f"a_{TODAY}"), glob(f"a_{YESTERDAY}"), r"in/a_2\d{7}"),
        ({"path": f"in/{TODAY}", "exclude": "2*"}, glob("a", path=f"in/{TODAY}"), r"in/2\d{7}/a"),
        (glob("*.csv", path=f"in/{TODAY}"), glob("pay_*", **DEEP), r"in/2\d{7}/pay_.csv"),
        (glob("*.csv", path="in/{{ now.strftime('%B') }}"), glob("pay_*", path="in/May"), "in/May/pay_.csv"),
        (
            glob("*", path=f"in/{{{{ now.year }}}}/{TODAY}"),
            glob("a", path=f"in/{datetime.now(UTC).year + 1}", **DEEP),
            r"in/\d{4}/\d{8}/a",
        ),
    ],
)
def test_triggers_that_can_match_one_name_are_refused_with_that_name(problem, taker, other, example):
    found = problem(taker, other)
    assert re.match(r'triggers\.t0\.\w+: takes away files that trigger "t1" also matches', found)
    assert re.search(f"(?i)such as \\S*{example}[; ]", found)


@pytest.mark.parametrize(
    ("taker", "other"),
    [
        (glob("*.csv", on_success="keep"), glob("pay_*")),
        (glob("*.csv"), glob("*.xml")),
        (glob("*.csv", exclude="pay*"), glob("pay_*")),
        (glob("*.csv"), glob("pay_*", exclude="*.{csv,tsv}")),
        (glob("*"), glob(["*.tmp", ".*"])),
        (glob("*"), {"type": "condition", "check": "file_count", "when": "> 9"}),
        (glob("*"), {"events": "deleted"}),
        (glob("*"), {"path": "in/sub"}),
        (glob("*", max_depth=1, **DEEP), {"path": "in/a/b"}),
        (glob("*", **DEEP), {"path": "in/.hidden"}),
        (glob("*", on_success={"move": "in/done"}, **DEEP), {"path": "in/done"}),
        (FOLDER | {"on_success": {"move": "in/done"}}, FOLDER | {"path": "in/done"}),
        (FOLDER, glob("*")),
        (FOLDER | glob("a*/END"), FOLDER | glob("b*/END")),
        (FOLDER | {"exclude": "b*"}, FOLDER | glob("b*/END")),
        (glob("*.csv", **DONE), glob("*.xml", **DONE)),
        (glob("*.csv", exclude="pay_*", **DONE), glob("pay_*.csv", **DONE)),
        (glob("*.csv", exclude="pay_*", **OK), glob("pay_*.csv", **OK)),
        (glob("a_*.csv", **OK), glob("b_*.csv", **OK)),
        (glob("*.csv", requires="{{ file.name | replace('.csv', '.ok') }}"), glob("*.xml")),
        (glob(f"a_{TODAY}.csv"), glob(f"b_{TODAY}.csv")),
        (glob(f"a_{TODAY}.csv"), glob(["a_2019*", "a_latest.csv"])),
        (glob(f"a_{YESTERDAY}"), glob(f"a_{TODAY}")),
        (glob("*.csv", exclude=f"*_{TODAY}.csv"), glob(f"*_{TODAY}.csv")),
        ({"path": f"in/{TODAY}"}, {}),
        ({"path": f"in/{TODAY}", "exclude": "p*"}, glob("pay_*", path=f"in/{TODAY}")),
        ({"path": f"in/{TODAY}/a"}, {"path": f"in/{TODAY}/b"}),
        ({"path": f"in/{TODAY}"}, {"path": "in/manual"}),
        ({"path": "s3://b/in", "s3": {"endpoint": "https://one.example"}}, {"path": "s3://b/in"}),
    ],
)
def test_triggers_that_lose_nothing_to_each_other_are_accepted(read, taker, other):
    assert read(taker, other)


@pytest.mark.parametrize(
    ("taker", "other"),
    [
        (glob("*.csv"), glob("pay_*")),
        (glob("pay_1.csv"), glob("*")),
        (glob("*"), glob("pay_1.csv")),
        (glob("*", **DEEP), {"path": "in/a/b"}),
        (FOLDER, {"path": "in/a"}),
        (glob("*.xml", requires="{{ file.stem }}_*.pdf"), glob("*.pdf")),
    ],
)
def test_the_exclusion_that_the_message_names_is_a_way_out(read, problem, taker, other):
    exclude, number = re.search(r'add "(.+)" to the exclude of "t(\d)"', problem(taker, other)).groups()
    triggers = [taker, other]
    triggers[int(number)] = triggers[int(number)] | {"exclude": exclude}
    assert read(*triggers)


def test_the_catch_all_is_told_to_give_way(problem):
    assert 'add "pay_*" to the exclude of "t0"' in problem(glob("*.csv"), glob("pay_*"))


def test_downloads_are_raided_only_by_a_trigger_that_enters_their_folders(read, problem):
    remote = glob("*.csv", path="sftp://u@h/in", download_to="copies")
    found = problem(glob("pay_*", path="copies", **DEEP), remote)
    assert found.startswith('triggers.t1.download_to: trigger "t0" would take')
    read(glob("pay_*", path="copies"), remote)


def test_a_working_folder_is_raided_if_any_claimed_name_fits(problem):
    found = problem(glob("pay_*", path="work"), glob("*.csv", working_folder="work"))
    assert found.startswith('triggers.t1.working_folder: trigger "t0" would take')


@pytest.mark.parametrize(
    "keys",
    [
        lambda number: glob(f"c{number}_*.csv"),
        lambda number: glob(f"*_{number}.csv"),
        lambda number: glob(f"{TODAY}_{number}_*"),
        lambda number: glob(f"c{number}/*", **DEEP),
        lambda number: {"path": f"in/{TODAY}/c{number}"},
        lambda number: {"path": f"in/c{number}"},
    ],
)
def test_many_triggers_are_not_compared_in_pairs(read, monkeypatch, keys):
    compared = []
    monkeypatch.setattr(sharing, "shared_path", lambda *pair: compared.append(pair) or shared_path(*pair))
    read(*(keys(number) | {"on_success": "delete"} for number in range(200)))
    assert len(compared) < 200
