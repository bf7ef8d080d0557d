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
