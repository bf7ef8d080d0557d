"""What goes wrong around the service. Each hazard is a generator: it does harm, yields its length, and mends it."""

import os
import random
import signal
import struct
import time
from collections import Counter
from functools import partial
from pathlib import Path

from tests.faults import journals, servers
from tests.faults.lanes import LANES
from tests.faults.senders import STAGED
from tests.support.mounts import fill

_JUMPS = [sign * seconds for sign in (1, -1) for seconds in (5, 600, 3600, 86400, 400 * 86400)]


def skew_clocks(file):
    """From now on, the Python processes that this one starts take their wall clock's offset from `file`."""
    file.write_bytes(struct.pack("d", 0))
    os.environ["CLOCK_SKEW"] = str(file)
    folders = [str(Path(__file__).with_name("skew")), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(folders)


class Hazards:
    def __init__(self, service, chance, surroundings):
        self._service = service
        self._chance = chance
        self._shares = list(surroundings.shares.values())
        self._remotes = surroundings.servers
        self._buckets = surroundings.buckets
        self.counts = Counter()
        # How often a link was cut just when a file was seen to come through it.
        self.cuts_in_downloads = 0
        # Each with what it takes hold of, which no other can have meanwhile.
        self._kinds = {
            "clock jump": ("clock", self._jump),
            "reload": ("config", self._reload),
            "bad reload": ("config", self._reload_badly),
        }
        for name, disk in surroundings.small_disks.items():
            self._kinds[f"full {name} disk"] = (name, partial(self._fill, disk))
        if self._shares:
            self._kinds |= {
                "lost mount": ("shares", self._lose_mount),
                "dead mount": ("shares", self._kill_mount),
                "hung mount": ("shares", self._hang_mount),
                "overflow": ("shares", self._overflow),
            }
        if self._remotes:
            self._kinds |= {
                "cut links": ("cutter", self._cut_links),
                "cut download": ("aim", self._cut_download),
                "hung link": ("hung link", partial(self._trouble, self._hang_link)),
                "slow link": ("slow link", partial(self._trouble, self._slow_link)),
                "flaky link": ("flaky link", partial(self._trouble, self._lose_messages)),
                "server restart": ("restart", partial(self._trouble, self._restart)),
            }
        if self._buckets:
            self._kinds["failing copies"] = ("copies", self._fail_copies)
        self._held = set()
        self._deck = []

    def draw(self):
        """The next that can begin now, or None. The service must be running. All kinds come equally often."""
        self._deck = self._deck or self._chance.sample(list(self._kinds), len(self._kinds))
        kind = next((kind for kind in self._deck if self._kinds[kind][0] not in self._held), None)
        if kind is None:
            return None
        self._deck.remove(kind)
        self.counts[kind] += 1
        hold, harm = self._kinds[kind]
        self._held.add(hold)
        self._note(kind)
        steps = harm()
        return self._last(kind, next(steps), steps)

    @property
    def all_have_come(self):
        return self.counts.keys() == self._kinds.keys()

    def _last(self, kind, seconds, steps):
        yield seconds
        yield from steps
        self._held.remove(self._kinds[kind][0])
        self._note(f"{kind} is over")

    def _note(self, text):
        with (self._service.home / "hazards.log").open("a") as log:
            log.write(f"{time.time():.3f} {text}\n")

    def _share(self):
        share = self._chance.choice(self._shares)
        self._note(share.point)
        return share

    def _lose_mount(self):
        share = self._share()
        share.unmount()
        yield self._chance.uniform(0.1, 3)
        share.mount()

    def _kill_mount(self):
        share = self._share()
        share.kill()
        yield self._chance.uniform(0.1, 2)
        share.unmount()
        share.mount()

    def _hang_mount(self):
        share = self._share()
        share.freeze(self._service.process)
        # On both sides of the 5 seconds after which it counts as hung.
        yield self._chance.uniform(1, 8)
        share.thaw()

    def _cut_links(self):
        """Cut every link several times, so that a cut also meets what is mending the one before."""
        for _ in range(self._chance.randint(1, 4)):
            for server in self._remotes.values():
                server.link.cut()
            yield self._chance.uniform(0, 0.6)

    def _cut_download(self):
        server = yield from servers.await_download(list(self._remotes.values()), 3)
        if server:
            server.link.cut()
            self.cuts_in_downloads += 1

    def _trouble(self, harm):
        """Do this harm to one of the servers, or to its link."""
        name = self._chance.choice(list(self._remotes))
        self._note(name)
        yield from harm(self._remotes[name])

    def _hang_link(self, server):
        server.link.passing.clear()
        # Now and then it outlasts the 15 or 30 seconds after which filecue gives a connection up.
        is_long = self.counts["hung link"] % 8 == 0
        yield self._chance.uniform(15, 35) if is_long else self._chance.uniform(0.5, 4)
        server.link.passing.set()

    def _slow_link(self, server):
        server.link.rate, server.link.delay = servers.RATE / 10, 0.05
        yield self._chance.uniform(1, 4)
        server.link.rate, server.link.delay = servers.RATE, servers.DELAY

    def _lose_messages(self, server):
        """Cut connections just before or after the server acts on a request, which is where a move is in doubt."""
        # The relay's threads call it, and must not draw from the chances that the seed fixes.
        luck = random.Random(self._chance.random())
        server.link.mishap = lambda data: luck.choice(["request", "answer", "answer"]) if luck.random() < 0.03 else None
        yield self._chance.uniform(1, 4)
        server.link.mishap = lambda data: None

    def _fail_copies(self):
        bucket = self._chance.choice(self._buckets)
        bucket.fails_copies = True
        yield self._chance.uniform(1, 3)
        bucket.fails_copies = False

    def _restart(self, server):
        server.stop()
        yield self._chance.uniform(0, 2)
        server.start()

    def _fill(self, disk):
        filler = fill(disk)
        yield self._chance.uniform(0.5, 4)
        # A power cut may have taken it.
        filler.unlink(missing_ok=True)

    def _overflow(self):
        """The queue is full for a while, so the kernel drops the events of real deliveries."""
        process, folder = self._service.process, self._service.home / LANES["kept"].keys["path"]
        process.send_signal(signal.SIGSTOP)
        # The kernel merges an event with the one before it if they are alike.
        files = [(folder / f"{STAGED}-flood{number}") for number in range(2)]
        with files[0].open("wb", buffering=0) as one, files[1].open("wb", buffering=0) as other:
            for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
                one.write(b".")
                other.write(b".")
        for file in files:
            file.unlink()
        yield self._chance.uniform(0.3, 1.5)
        process.send_signal(signal.SIGCONT)

    def _jump(self):
        offset = self._chance.choice([*_JUMPS, 0, 0, 0])
        self._note(f"the clock is off by {offset} s")
        journals.append(self._service.home / journals.OPERATIONS, clock=offset)
        with open(os.environ["CLOCK_SKEW"], "r+b", buffering=0) as file:
            file.write(struct.pack("d", offset))
        yield 1.0

    def _reload(self):
        self._service.edit(self._chance)
        yield 0.5

    def _reload_badly(self):
        service = self._service
        before = service.count("reload_failed")
        service.write_config("no_such_key = 1\n")
        service.process.send_signal(signal.SIGHUP)
        # No service would start with this config, so it is mended before the next kill.
        for _ in range(100):
            if service.count("reload_failed") == before:
                time.sleep(0.01)
        service.write_config()
        yield 0.0
