"""The text of a small file that a person or a script has saved."""


def decode(data: bytes) -> str:
    from charset_normalizer import from_bytes

    # The threshold is for guessing at prose; paths and keys look like noise to it.
    best = from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100, preemptive_behaviour=False
    ).best()
    if best is None or "\0" in str(best):
        raise ValueError("it is not text in UTF-8, Latin-1, or UTF-16 with a byte-order mark; save it as UTF-8")
    return str(best)
