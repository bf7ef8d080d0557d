"""Jobs with several pods, and with their own rules for failures."""

from tests.cluster.sites import Site, job
from tests.support.service import wait_for

LONG_NAME = "load_the_orders_of_all_branches"
FAILS_ITS_INDEX = {"rules": [{"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [1]}}]}


def with_spec(**spec):
    made = job()
    made["kubernetes"]["manifest"]["spec"] |= spec
    return made


def test_an_indexed_job_with_a_long_name_is_made_and_adopted(cluster, filecue):
    site = Site(cluster, filecue)
    site.configure(**{LONG_NAME: with_spec(completionMode="Indexed", completions=2, parallelism=2)}).start()
    site.deliver(LONG_NAME, "a")
    wait_for(lambda: filecue.log("kubernetes_job_created") or filecue.log("run_failed"))
    (made,) = cluster.jobs(site.namespace)
    assert len(made["metadata"]["name"] + "-1") == 63
    filecue.kill()
    filecue.start().wait_log("kubernetes_job_adopted")
    for index in (0, 1):
        site.finish(made, index=index)
    site.wait_moved("done", "a")
    wait_for(lambda: site.is_released(made))


def test_a_failed_index_lets_the_others_finish_and_gives_the_reason(cluster, filecue):
    site = Site(cluster, filecue)
    spec = {"completionMode": "Indexed", "completions": 3, "parallelism": 1, "backoffLimitPerIndex": 0}
    site.configure(shards=with_spec(**spec, podFailurePolicy=FAILS_ITS_INDEX)).start()
    site.deliver("shards", "a")
    made = site.wait_job("shards", "a")
    assert made["spec"]["backoffLimit"] > 0
    for index in (0, 1, 2):
        site.finish(made, succeeded=index != 1, index=index)
    (line,) = site.wait_log("run_failed", "shards")
    assert line["reason"].endswith("Job has failed indexes (1); main ended with status 1")
