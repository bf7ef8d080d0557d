"""What `filecue check` says of a server, without changing or opening anything there."""

import json

pytest_plugins = ["tests.support.links"]


def check(filecue, *options):
    result = filecue.cli("check", "--config", filecue.config, *options)
    assert result.returncode == 0, result.stderr
    return result


def test_check_shows_what_an_sftp_server_states_and_opens_no_file(sftp_link):
    sftp_link.server.oddities |= {"no_mtime", "read_once_on_open"}
    sftp_link.put(a="1")
    result = check(sftp_link.configure())
    assert "  the server\n    states no times, so changes show by their sizes" in result.stdout
    assert (result.stderr, sftp_link.left()) == ("", ["a"])


def test_check_shows_how_a_store_tells_versions_apart_and_writes_nothing(s3_link):
    s3_link.put(a="1")
    report = json.loads(check(s3_link.configure(), "--json").stdout)
    assert "gives ETags, so versions are told apart by size, time and ETag" in report["sources"][0]["server"]
    assert report["warnings"] == []
    assert {method for method, _ in s3_link.server.requests} <= {"LIST", "HEAD"}


def test_check_warns_of_a_misspelt_prefix_and_names_the_right_one(s3_link):
    s3_link.server.put("orders/daily/a", "1")
    result = check(s3_link.configure(path=s3_link.server.url("orders/dayly")))
    assert result.stderr == (
        "warning: triggers.t.path: no key lies under s3://files/orders/dayly/; "
        "the nearest prefix that exists is s3://files/orders/daily/\n"
    )
