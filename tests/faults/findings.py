"""What the checker can find."""

from typing import NamedTuple

KINDS = {
    "lost": "no job has seen it through",
    "partial": "a job read what was no whole delivery",
    "swapped": "a job read another delivery than its run names",
    "repeated": "it ran under two run ids",
    "redone": "a run was attempted again although its job had finished",
    "looping": "it makes run after run",
    "untold": "it was replaced while it was queued, and no notice says so",
    "disobeyed": "a job started after a pause or `stop --cancel` had returned",
    "overlapping": "processes of two attempts of a run lived at once",
    "imagined": "a job was told of what never happened",
    "premature": "its original left a server's source before its jobs were done with it",
    "destroyed": "it is gone, and shouldn't be",
    "truncated": "a file is empty or short",
    "misplaced": "a file is where it shouldn't be",
    "leftover": "a private name of filecue's, or a download, is still there",
}
# A service that is still at work causes these too. A file on the move can look destroyed, and its copy truncated.
MAY_CLEAR = {"lost", "looping", "untold", "destroyed", "truncated", "misplaced", "leftover"}


class Finding(NamedTuple):
    kind: str
    detail: str
