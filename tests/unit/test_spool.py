import subprocess
import sys

import pytest

from filecue.actions.spool import Spool


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux frees the start of a file")
def test_trimming_loses_nothing_that_the_job_writes_meanwhile(tmp_path):
    with (tmp_path / "out").open("a+b") as file:
        spool = Spool(file.name, file.fileno(), limit=8)
        with subprocess.Popen(["sh", "-c", "head -c 100000000 /dev/zero; echo the end"], stdout=file) as job:
            while job.poll() is None:
                spool.trim()
        spool.empty()
    assert spool.output() == b"[100000000 earlier bytes were dropped]\nthe end\n"
