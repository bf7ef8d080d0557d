"""Counts by the minute and the hour, which outlast their runs: a step for the transactions of other modules."""

from filecue.store.database import Transaction

KEPT_SECONDS = 31 * 86400


def count(tx: Transaction, source: int, *, arrivals: int = 0, failures: int = 0) -> None:
    tx.execute(
        """INSERT INTO activity (span, minute, source, arrivals, failures)
        VALUES (1, ?1, ?2, ?3, ?4), (60, ?1 / 60 * 60, ?2, ?3, ?4) ON CONFLICT (span, minute, source)
        DO UPDATE SET arrivals = activity.arrivals + excluded.arrivals,
            failures = activity.failures + excluded.failures""",
        *(int(tx.now // 60), source, arrivals, failures),
    )
