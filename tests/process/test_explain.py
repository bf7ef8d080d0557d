"""`explain`. Each trigger is one case, and a bare name asks them all at once."""

import json
import os
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.service import HOLD, shell, wait_for

JOBS = {"j": shell("echo loaded"), "bad": shell("echo no such column; exit 3"), "hold": shell(HOLD)}


def findings(reply):
    """By trigger, then by code."""
    return {each["trigger"]: {f["code"]: f["text"] for f in each["findings"]} for each in reply["triggers"]}


def explain(filecue, path):
    return findings(filecue.api("GET", "/explain", path=path))


def explain_by_command(filecue, path):
    return findings(json.loads(filecue.operate("explain", path, "--json")))


def lacking(found, expected):
    """The cases that don't say what they should."""
    return {name: found.get(name) for name, (code, text) in expected.items() if text not in found[name].get(code, "")}


@pytest.mark.each_store
def test_it_says_why_a_file_has_or_has_not_run_with_the_service_up_and_down(filecue):
    home, opens = filecue.home, datetime.now(UTC) + timedelta(hours=3)
    triggers = {
        "unmatched": {"patterns": ["*.xml"]},
        "excluded": {"exclude": ["x.*"]},
        "settling": {"settle": "1h"},
        "written": {},
        "small": {"min_size": 100},
        "alone": {"patterns": ["*.csv"], "requires": ["{{ file.name }}.done"]},
        "companion": {"patterns": ["*.xml"], "requires": ["{{ file.stem }}.csv"]},
        "closed": {"windows": [{"from": f"{opens:%H:%M}", "to": f"{opens:%H:%M}"}]},
        "same": {},
        "lost": {"poll": "100ms"},
        "paused": {},
        "stopped": {},
        "queued": {"job": "hold", "order": "name"},
        "moved": {"patterns": ["*.xml", "*.csv"], "on_success": {"move": "done"}},
        "failed": {"job": "bad", "on_failure": {"move": "rejected"}},
        "ignored": {"existing": "ignore"},
        "old": {"max_age": "1h"},
        "folders": {"unit": "folder", "patterns": ["*.csv"]},
        "counted": {"type": "condition", "check": "file_count", "when": "> 5", "settle": None},
    }
    filecue.configure_each(triggers, JOBS, shutdown_grace=0)
    filecue.put(*(f"{name}/x.csv" for name in triggers if name not in ("paused", "stopped")))
    filecue.put("queued/a.csv", "queued/b.csv", "same/sub/y.csv", "same/y.part", "rejected/x.csv")
    os.utime(home / "old/x.csv", (1, 1))

    never_started = explain_by_command(filecue, "x.csv")
    assert not lacking(never_started, {"ignored": ("passed_over", "existing"), "moved": ("unseen", "next pass")})
    assert not filecue.state.exists()

    with (home / "written/x.csv").open("a"):
        filecue.start()
        (first,) = filecue.wait_runs("same", "succeeded")
        filecue.wait_runs("lost", "succeeded")
        shutil.rmtree(home / "lost")
        filecue.api("POST", "/triggers/paused/pause")
        filecue.api("POST", "/triggers/stopped/stop")
        filecue.put("same/x.csv.part", "paused/x.csv", "stopped/x.csv")
        os.utime(home / "same/x.csv", (5, 5))
        expected = {
            "unmatched": ("not_selected", "no pattern matches it; the patterns are *.xml"),
            "excluded": ("not_selected", '"x.*" excludes it'),
            "settling": ("settling", "of 1h"),
            "written": ("open_for_writing", "open for writing"),
            "small": ("too_small", "it has 4 bytes, and min_size is 100"),
            "alone": ("waiting_for_companion", "x.csv.done"),
            "companion": ("companion", "runs only with"),
            "closed": ("outside_window", f"{opens:%H:%M}"),
            "same": ("same_content", first["id"]),
            "lost": ("unreachable", "is unreachable since 2"),
            "paused": ("paused", "filecue resume paused"),
            "stopped": ("ended", "filecue start stopped"),
            "queued": ("queued", "behind 2 others"),
            "moved": ("succeeded", f"went to {home}/done/x.csv"),
            "failed": ("failed", f"exit status 3; the file went to {home}/rejected/x.2"),
            "ignored": ("recorded", 'existing is "ignore"'),
            "old": ("recorded", "older than max_age"),
            "folders": ("not_selected", "whole subfolders"),
            "counted": ("condition", "it last measured 1"),
        }
        try:
            wait_for(lambda: not lacking(explain(filecue, "x.csv"), expected))
        finally:
            up = explain(filecue, "x.csv")
            assert not lacking(up, expected)
        assert up["moved"]["selected"] == 'the pattern "*.csv" matches it'
        assert not any("service_down" in each for each in up.values())

        assert "not recursive" in explain(filecue, home / "same/sub/y.csv")["same"]["not_selected"]
        assert "upload leftovers" in explain(filecue, home / "same/y.part")["same"]["not_selected"]
        assert "absent" in explain(filecue, home / "same/never.csv")["same"]
        assert "running" in explain(filecue, home / "queued/a.csv")["queued"]
        assert "succeeded" in explain(filecue, home / "done/x.csv")["moved"]
        (stamped,) = (home / "rejected").glob("x.2*")
        assert "failed" in explain(filecue, stamped)["failed"]
        (home / "link").symlink_to("small")
        assert "too_small" in explain(filecue, home / "link/x.csv")["small"]
        elsewhere = filecue.api("GET", "/explain", path=home / "elsewhere/x.csv")
        assert elsewhere["triggers"] == []
        assert str(home / "small") in elsewhere["watched"]
        assert "| no such column" in filecue.operate("explain", "failed/x.csv")

        filecue.stop()
        down = explain_by_command(filecue, "x.csv")
    assert not lacking(down, expected | {"settling": ("unseen", "settling for 1h")})
    assert "service_down" in down["queued"]


def test_asking_about_a_set_does_not_hide_its_companion_from_the_probe(filecue):
    trigger = {"patterns": ["*.csv"], "requires": ["{{ file.name }}.done"], "detect": "probe", "poll": "1h"}
    filecue.configure_each({"sets": trigger}, JOBS).put("sets/x.csv")
    filecue.start().wait_log("file_waiting")
    filecue.put("sets/x.csv.done")
    wait_for(lambda: "succeeded" in explain(filecue, "x.csv")["sets"], timeout=10)
