import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from filecue.rules import commands
from filecue.rules.templates import Context, RenderError, template


def render(command, *found):
    files = [{"path": f"/in/{name}", "relative": name, "size": 3, "sha256": None, "event": "created"} for name in found]
    run = {"id": "r1", "trigger": "t", "job": "j", "attempt": 2, "params": {"region": "eu"}, "files": files}
    return commands.render(command, Context(run, datetime(2027, 1, 2, tzinfo=UTC).timestamp()))


def test_each_argument_is_rendered_alone():
    command = [
        "x",
        "{{ file.path }}",
        "{{ file.dir }}|{{ file.stem }}|{{ file.suffix }}",
        "--in=%FileName%",
        "{{ file }}",
    ]
    assert render(command, "s/a b.csv") == [
        "x",
        "/in/s/a b.csv",
        "/in/s|a b|.csv",
        "--in=/in/s/a b.csv",
        "/in/s/a b.csv",
    ]


def test_run_params_trigger_and_now():
    assert render(["{{ run.id }} {{ params.region }} {{ trigger }} {{ now.strftime('%Y%m%d') }}"], "a") == [
        "r1 eu t 20270102"
    ]


def test_files_becomes_one_argument_a_file():
    assert render(["x", "{{files}}", "-v"], "a b", "c") == ["x", "/in/a b", "/in/c", "-v"]


def test_a_name_is_never_rendered_again():
    assert render(["<{{ file.name }}>"], "{{ 7*7 }}%FileName%") == ["<{{ 7*7 }}%FileName%>"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["rm", "{{ file.name }}"], ["rm", "./-rf"]),
        (["rm", "{{ file.stem | upper }}.bak"], ["rm", "./-RF.bak"]),
        (["rm", "--", "{{ file.name }}"], ["rm", "--", "-rf"]),
        (["rm", "-{{ file.size }}", "{{ '-v' if file.size else '-q' }}"], ["rm", "-3", "-v"]),
    ],
)
def test_a_name_never_becomes_an_option(command, words):
    assert render(command, "-rf") == words


def test_shell_syntax_is_left_alone():
    assert render(["{{ run.id }} ${#x} {} $(id)"], "a") == ["r1 ${#x} {} $(id)"]


@pytest.mark.parametrize("text", ["{{ params['nope'] }}", "{{ file.name.__class__.__mro__ }}", "{{ 1 // 0 }}"])
def test_a_template_that_fails_is_a_render_error(text):
    with pytest.raises(RenderError):
        render([text], "a")


def test_a_batch_has_no_one_file():
    with pytest.raises(RenderError, match="batch"):
        render(["{{ file.path }}"], "a", "b")


@pytest.mark.parametrize(
    ("command", "positions"),
    [
        ("sh -c X arg", [2]),
        ("/bin/bash -euo pipefail -c X", [4]),
        ("bash -c -e X", [3]),
        ("sudo -u bob env A=1 bash -lc X", [7]),
        ("python3.12 -u -c X arg", [3]),
        ("perl -ne X arg", [2]),
        ("su bob -c X", [3]),
        ("psql -d db --command=X", [3]),
        ("ssh -p 22 host load X", [4, 5]),
        ("sh script.sh -c X", []),
        ("python3 load.py -c X", []),
        ("wc -c X", []),
    ],
)
def test_scripts_are_recognised(command, positions):
    assert list(commands.scripts(command.split())) == positions


def test_param_that_is_named_like_a_method_of_tables_is_its_value():
    given = Context({"files": [], "params": {"items": 3, "copy": "yes"}, "trigger": "t"}, 0)
    command = ["{{ params.items }}", "{{ params.copy }}", "{{ params.get('other', 'none') }}"]
    assert commands.render(command, given) == ["3", "yes", "none"]
    assert template("{{ params.values }} {{ params.get('a') }}").params == {"values"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{ params.on }} {{ params.to }} {{ params.none }}", 'true ["é", 1] []'),
        ("--in={{ files }}", "--in=/in/a\n/in/b"),
        ("{{ files | map(attribute='name') }} {{ (1, true) }}", '["a", "b"] [1, true]'),
        ("{{ params.keys() }}", '["on", "to", "none"]'),
        ("{{ files | join(',') }}", "/in/a,/in/b"),
        ("{{ files[0].modified }} {{ files[0].modified[:4] }}", "2026-12-31T23:30:00Z 2026"),
        ("{{ files[0].modified.year }} {{ files[0].modified.strftime('%m/%d') }}", "2027 01/01"),
        ("{{ files[0].modified | tojson }}", '"2026-12-31T23:30:00Z"'),
    ],
)
def test_values_are_written_as_a_job_can_read_them(text, expected):
    files = [{"path": f"/in/{name}", "modified": "2026-12-31T23:30:00Z"} for name in "ab"]
    run = {"files": files, "params": {"on": True, "to": ["é", 1], "none": []}, "trigger": "t"}
    assert commands.render([text], Context(run, 0, ZoneInfo("Europe/Berlin"))) == [expected]


def test_function_that_is_not_called_fails_its_run():
    with pytest.raises(RenderError, match=r"like upper\(\)"):
        render(["{{ file.name.upper }}"], "a")


@pytest.mark.parametrize("text", ["{{ file.companions }}", "{{ files[0].companions }}"])
def test_companions_outside_a_command_are_one_path_a_line(text):
    file = {"path": "/in/a", "companions": [{"path": "/in/a.done"}, {"path": "/in/a.md5"}]}
    assert template(text).render(Context({"files": [file], "params": {}, "trigger": "t"}, 0)) == "/in/a.done\n/in/a.md5"


def test_a_newline_in_a_name_adds_no_path_to_a_list():
    assert render(["--in={{ files }}"], "a", "b\n/etc/passwd") == ['--in=/in/a\n"/in/b\\n/etc/passwd"']


def test_json_stays_text_with_a_name_that_is_none():
    (text,) = render(["{{ run }}"], "é\udcff")
    assert json.loads(text.encode())["files"][0]["relative"] == "é\udcff"
