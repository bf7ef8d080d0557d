"""Comparing two deliveries of one name. A delivery is a file, or all members of a set or folder."""

from collections.abc import Iterable, Sequence

from filecue.rules.runs import RunFile
from filecue.rules.values import Sight

# The file that leads it comes first.
Delivery = Sequence[RunFile]


def group(files: Iterable[RunFile]) -> dict[str, Delivery]:
    """Sort a run's files into deliveries, by the path of each one's lead. A condition's matches are none."""
    deliveries: dict[str, list[RunFile]] = {}
    for file in files:
        if file.role == "matched":
            continue
        members = deliveries.setdefault(file.lead or file.relative, [])
        members.insert(0 if file.is_lead else len(members), file)
    return dict(deliveries)


def signature(delivery: Delivery) -> str | None:
    """Return a short text that two deliveries with the same bytes share.

    Deletions and empty files have none: yesterday's empty signal file is not today's, although their bytes agree.
    """
    lead = delivery[0]
    if lead.event == "deleted" or all(file.given.version.is_empty for file in delivery):
        return None
    return lead.given.sha256 or str(lead.given.version.size)


def contains(delivery: Delivery, other: Delivery) -> bool:
    """Say whether `delivery` has every file of `other`, with the same bytes.

    Where nothing was hashed, as in a folder, sizes and modification times decide.
    """
    if signature(delivery) is None or signature(other) is None:
        return False
    sights = {file.relative: Sight(*file.given) for file in delivery}
    return all(file.given.matches(sights.get(file.relative, Sight())) for file in other)
