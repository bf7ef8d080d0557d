"""A source together with the trigger that watches it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from filecue.config.triggers import Trigger
from filecue.rules import dated, localtime, names, places
from filecue.rules.notices import Notice, Occasion, Subscription, address
from filecue.rules.runs import Run, RunFile
from filecue.rules.selection import Selection
from filecue.sources import kinds
from filecue.sources.protocol import Source
from filecue.sources.remote.source import RemoteSource
from filecue.sources.transfer.early import EarlyDownloads, early_downloads
from filecue.store.sources import Memory
from filecue.system import redaction


@dataclass(frozen=True)
class Route:
    name: str
    trigger: Trigger
    selection: Selection
    source: Source
    # The source's key in the store.
    key: int
    # Who hears of each job; under None, of the trigger itself.
    subscriptions: Mapping[str | None, Sequence[Subscription]] = field(default_factory=dict, kw_only=True)
    # The present name for each name that one of the trigger's jobs has had.
    renamed_jobs: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    @staticmethod
    def unwatched(name: str, trigger: Trigger, path: str, selection: Selection, key: int, memory: Memory) -> "Route":
        """Enough to look at the source's files and to carry out its runs."""
        trigger, selection = trigger.at_source(path), memory.narrow(selection)
        source = kinds.unwatched(dated.root_of(path), selection, trigger)
        source.place = memory.place
        route = Route(name, trigger, selection, source, key, renamed_jobs=memory.renamed_jobs)
        route.keep_early_downloads()
        return route

    def keep_early_downloads(self) -> None:
        """Have the source keep the files that it reads for the trigger, if it is remote and has a place for them."""
        if self.early_downloads and isinstance(self.source, RemoteSource):
            self.source.keep_reads_in(self.early_downloads, self.trigger.download_limit)

    async def refresh_early_downloads(self) -> None:
        """Take in what other replicas have done to them. If the disk fails, the next look at a file says so."""
        if self.early_downloads:
            with suppress(OSError):
                await self.early_downloads.refresh()

    @cached_property
    def download_to(self) -> str | None:
        """The folder for its downloads. A trigger with several paths may have local ones, which need none."""
        return self.trigger.download_to if places.url(self.source.url) else None

    @cached_property
    def early_downloads(self) -> EarlyDownloads | None:
        """Where the trigger keeps what it reads to decide on a file, if it does so."""
        if self.download_to and self.trigger.reads_before_runs:
            return early_downloads(self.download_to, self.key, self.source.url)
        return None

    @cached_property
    def takes_aside(self) -> bool:
        return self.trigger.takes_aside(self.source.url)

    def notices(self, event: Occasion, wall: float, job: str | None = None, **more: object) -> list[Notice]:
        if isinstance(reason := more.get("reason"), str):
            more["reason"] = redaction.redact(reason)
        time = localtime.show(wall, self.trigger.schedule.zone)
        content = {"event": event, "time": time, "trigger": self.name, **({"job": job} if job else {}), **more}
        return address(self.subscriptions.get(job, ()), content)

    def locate(self, path: str) -> str:
        return f"{self.source.url.rstrip('/')}/{path}"

    def locate_file(self, file: RunFile) -> str:
        """Return the full path by which people know the file. For one that is aside, that is where it arrived."""
        return (f"{file.root}/{file.present}" if file.root else self.locate(file.subject)).rstrip("/")

    def with_real_urls(self, run: Run) -> Run:
        """Return the run for a job that gets its files in their places, under the names that their server knows."""
        source = self.source
        if not isinstance(source, RemoteSource):
            return run
        return run._replace(files=tuple(file._replace(claimed_as=source.real_path(file.present)) for file in run.files))

    def holder(self, root: str | None, mounts: Collection[str] | None) -> Source:
        """The source itself, or the working folder that has claimed some of its files."""
        return self.source.beside(root, mounts) if root else self.source

    def looks_into(self, folder: str) -> str | None:
        """The relative path of an absolute folder, if the trigger lists it."""
        below = self.source.relative(folder)
        below = names.relative_to(folder, self.source.url) if below is None else below
        return below if below is not None and self.selection.enters(below) else None

    def selects(self, folder: str, name: str) -> bool:
        """Whether the trigger takes this name in an absolute folder, as a file or as a companion."""
        below = self.looks_into(folder)
        return below is not None and self.selection.wants(names.join(below, name))

    def takes_away(self, folder: str, name: str) -> bool:
        """Whether the trigger, if all goes well, frees this name in an absolute folder."""
        return bool(self.trigger.working_folder or self.trigger.on_success.kind) and self.selects(folder, name)
