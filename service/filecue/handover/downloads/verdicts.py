"""What a trigger's verdicts have to do with downloads."""

from collections.abc import Sequence
from contextlib import suppress

from filecue.handover.downloads import kept
from filecue.handover.route import Route
from filecue.rules.changes import Withdraw, Write
from filecue.store.ledger import Decision
from filecue.store.store import Store


async def spare_downloaded(route: Route, store: Store, decision: Decision) -> Decision:
    """Keep a verdict from taking a file out of a run that may have the only copy of it."""
    if not (isinstance(decision.verdict, Withdraw) and decision.row and decision.row.firing):
        return decision
    downloads = await kept.of_route(route, store, decision.row.firing)
    if downloads and await downloads.have_begun():
        return decision._replace(verdict=decision.verdict._replace(spares_run=True))
    return decision


async def pass_on_early_downloads(route: Route, store: Store, committed: Sequence[Decision]) -> None:
    """Drop what the trigger has downloaded of files that get no run, and give the others to their runs.

    A file that is still in its place on the server stays with the trigger until its run begins, since until then its
    sender may still replace or remove it. So do the files of a folder, which its run has to find as it was.
    """
    early = route.early_downloads
    if not early:
        return
    # After an error of the disk, the run or the sweep does it.
    with suppress(OSError):
        only_copies = await early.only_copies()
        for decision in committed:
            has_run = isinstance(decision.verdict, Write) and decision.verdict.event is not None
            for each in (decision, *decision.companions):
                row = each.verdict.row if isinstance(each.verdict, Write) else None
                if row is None:
                    continue
                if not has_run and row.firing is None:
                    await early.drop(each.path, row.version)
                elif has_run and not decision.folder and (each.path in only_copies or route.trigger.working_folder):
                    first_run = await store.downloads.first_run_with(route.key, each.path)
                    target = kept.KeptDownloads(early.download_to, first_run or "").download_of(each.path)
                    await early.hand_over(each.path, row.version, target)
