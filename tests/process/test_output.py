"""What a command writes reaches its attempt's record."""

from tests.support.mounts import fill
from tests.support.service import HOLD, shell, wait_for


def test_a_full_state_disk_costs_a_command_none_of_its_output(filecue, mounts):
    disk = mounts.tmpfs(filecue.home / "state")
    job = shell(f"echo before; {HOLD}; seq 30000; touch written", max_output="1MiB")
    filecue.deliver("a")
    filecue.configure(job, {"state": disk / "filecue.db"}).start().wait_log("run_started")
    filler = fill(disk)
    filecue.release()
    wait_for((filecue.home / "written").exists)
    filler.unlink()
    filecue.wait_log("run_succeeded")
    filecue.state = disk / "filecue.db"
    ((output,),) = filecue.query("SELECT output FROM attempts")
    assert output.decode().split() == ["before", *map(str, range(1, 30001))]
