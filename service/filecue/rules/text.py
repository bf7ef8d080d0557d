"""The text of a small file that a person or a script has saved."""


def decode(data: bytes) -> str:
    from charset_normalizer import from_bytes

    # The threshold is for guessing at prose; paths and keys look like noise to it.
    matches = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100, preemptive_behaviour=False)
    # Nearly any bytes are cp1252, and its ranking would read the UTF-8 of `£5` as that.
    best = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if best is None or "\0" in str(best):
        raise ValueError("it is not text in UTF-8, Latin-1, or UTF-16 with a byte-order mark; save it as UTF-8")
    return str(best)
