"""The hardware and software that the figures belong to."""

import os
import platform
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import psutil


def file_system(folder: Path) -> str:
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((mounts[each] for each in (folder, *folder.parents) if each in mounts), "unknown file system")


def describe(folder: Path) -> str:
    cores = len(os.sched_getaffinity(0))
    model = _search(r"Model name:\s*(.+)", "lscpu") or "unknown model"
    versions = {name: _package_version(name) for name in ("filecue", "watchdog", "watchfiles")}
    for program in ("watchman", "direvent", "find"):
        versions[program] = _search(r"(\d+(?:\.\d+)+)", program, "--version")
    return (
        f"Hardware: {cores} cores ({model}, {platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {file_system(folder)}, "
        f"Linux {platform.release()}, Python {platform.python_version()}.\n"
        f"Versions: {', '.join(f'{name} {version}' for name, version in versions.items() if version)}."
    )


class Steal:
    """The CPU time that a virtual machine has wanted since now, and that its host gave to others."""

    def __init__(self) -> None:
        self._start = psutil.cpu_times()

    def describe(self) -> str:
        start, end = self._start, psutil.cpu_times()
        stolen = end.steal - start.steal
        used = end.user + end.system - start.user - start.system
        share = stolen / (stolen + used) if stolen else 0.0
        advice = "; rates and delays are unreliable, so run it again" if share > 0.05 else ""
        return f"Steal: the host withheld {share:.0%} of the CPU time wanted{advice}."


def _search(pattern: str, *command: str) -> str | None:
    if not shutil.which(command[0]):
        return None
    output = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}).stdout
    found = re.search(pattern, output)
    return found[1] if found else None


def _package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
