"""A pod that never starts."""

from tests.cluster.sites import RIGHTS, Site, job
from tests.support.service import wait_for


def test_a_pod_that_cannot_be_scheduled_is_stuck_also_with_a_timeout(cluster, filecue):
    site = Site(cluster, filecue)
    site.configure(big=job(timeout="1h", trigger={"stuck_after": "1s"})).start()
    site.deliver("big", "a")
    made = site.wait_job("big", "a")
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Insufficient cpu"}
    cluster.request("PATCH", f"{site.wait_pod(made)}/status", {"status": {"conditions": [condition]}})
    (line,) = filecue.wait_log("stuck")
    assert line["cause"] == "obstructed"
    wait_for(lambda: "Unschedulable: Insufficient cpu" in filecue.operate("status"))
    site.finish(made)
    wait_for(lambda: filecue.metric("stuck_now") == 0)


def test_a_quota_or_an_admission_rule_that_refuses_the_pod_gives_the_reason(cluster, filecue):
    site = Site(cluster, filecue)
    quota = {"metadata": {"name": "tight"}, "spec": {"hard": {"pods": "0"}}}
    quotas = f"/api/v1/namespaces/{site.namespace}/resourcequotas"
    cluster.request("POST", quotas, quota)
    wait_for(lambda: cluster.request("GET", f"{quotas}/tight")["status"])
    guarded = site.annex()
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.request("PATCH", f"/api/v1/namespaces/{guarded.namespace}", {"metadata": {"labels": labels}})
    # The rights that an earlier chart granted.
    older = site.annex(rights=[rule for rule in RIGHTS if rule["resources"] != ["events"]])
    cluster.request("POST", f"/api/v1/namespaces/{older.namespace}/resourcequotas", quota)
    places = {"big": site, "root": guarded, "blind": older}
    site.configure(**{name: job(access={"namespace": each.namespace}) for name, each in places.items()}).start()
    for name in places:
        site.deliver(name, "a")

    reasons = {"big": "exceeded quota: tight", "root": "violates PodSecurity", "blind": "see the Job's events"}
    for name, words in reasons.items():
        wait_for(lambda: any(words in (run["reason"] or "") for run in filecue.runs(trigger=name)))  # noqa: B023
    assert reasons["big"] in filecue.operate("explain", filecue.home / "big/a")
    assert not [line for line in filecue.log() if line["level"] in ("warning", "error")]
