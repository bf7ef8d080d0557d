"""The disks, shares and servers that a campaign's lanes need."""

import os
import shutil
from contextlib import ExitStack, closing

from tests.faults import servers
from tests.faults.lanes import DOWNLOADS, SHARES
from tests.support.mounts import Mounts

_DOWNLOAD_MEGABYTES = 96


class Surroundings:
    def __init__(self, home, lanes, megabytes):
        """`megabytes` is the size of the state's disk and of the small target disk."""
        self._home = home
        # The disks that a power cut hits, and those that can fill up, by what they hold.
        self.images = []
        self.small_disks = {"state": home / "state"}
        # By name.
        self.shares = {}
        self.servers = {}
        # Those that hold all sources, working folders and targets.
        self.folders = [home / "disk"]
        with ExitStack() as stack:
            self._mounts = stack.enter_context(closing(Mounts(home)))
            self.images.append(self._mounts.image(home / "disk", 4 * megabytes))
            # The state has an image of its own, so that it can fill up, and so that its fsyncs save nothing else.
            self.images.append(self._mounts.image(home / "state", megabytes))
            if not all(lane.server for lane in lanes.values()):
                self._add_local_folders(megabytes)
            for name in dict.fromkeys(lane.server for lane in lanes.values() if lane.server):
                self.servers[name] = stack.enter_context(closing(servers.start(name, home)))
            if self.servers:
                self.small_disks["download"] = home / DOWNLOADS
                self.images.append(self._mounts.image(home / DOWNLOADS, _DOWNLOAD_MEGABYTES))
            self._open = stack.pop_all()
        # By the name of a share or a server, the folder that holds its files.
        self.backings = {name: share.backing for name, share in self.shares.items()}
        self.backings |= {name: server.folder for name, server in self.servers.items()}
        self.folders += self.backings.values()
        self.buckets = [server.bucket for server in self.servers.values() if server.bucket]

    def _add_local_folders(self, megabytes):
        target = self._mounts.tmpfs(self._home / "small", f"{megabytes}m")
        self.small_disks["target"] = target
        self.folders.append(target)
        self.shares = {name: self._mounts.share(self._home / name) for name in SHARES}

    def cut_power(self):
        for image in self.images:
            image.cut_power()
            (image.point / ".filler").unlink(missing_ok=True)

    def thaw(self):
        self._mounts.thaw()

    def close(self):
        """Leave a copy of each disk, whose files go with its mount."""
        with self._open:
            for disk in [self._home / "disk", *self.small_disks.values()]:
                shutil.copytree(
                    disk, f"{disk}-copy", ignore=shutil.ignore_patterns(".filler"), copy_function=_copy_unless_pipe
                )


def _copy_unless_pipe(source, target):
    if os.path.isfile(source):
        shutil.copy2(source, target)
