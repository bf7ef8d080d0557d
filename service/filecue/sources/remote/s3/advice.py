"""What `filecue check` says of a bucket and a prefix. Nothing here changes the store."""

from contextlib import aclosing, suppress
from difflib import get_close_matches

from filecue.rules import names
from filecue.sources.remote.backend import Denied
from filecue.sources.remote.s3.client import Client
from filecue.sources.remote.s3.objects import Objects
from filecue.sources.remote.s3.pages import pages_of
from filecue.sources.remote.s3.traits import Trait

# So many of a folder's names are searched for one like a missing name.
_MOST_NAMES = 5000
_UNTIL_LEARNT = {
    Trait.IGNORES_RANGE: "may let a download that was cut go on where it stopped",
    Trait.NO_CONDITIONAL_DELETE: "may bind a deletion to the object's ETag",
    Trait.NO_CONDITIONAL_COPY: "may refuse a copy whose destination is taken",
    Trait.NO_COPY: "may make a move's copies itself",
}


async def abilities(client: Client, objects: Objects, prefix: str) -> list[str]:
    """Say where the keys come from, what the store can do, and which checks follow. Each goes on from "the server"."""
    sample = await _first_key(client, prefix)
    access = await client.access()
    phrases = [
        f"accepts the keys from {access.keys.origin}",
        f"is asked at {access.scheme}://{access.host}{access.path}, as region {access.region}",
        await _how_versions_differ(objects, sample),
    ]
    for trait in Trait:
        if trait in client.traits:
            phrases.append(trait.value)
        elif trait in _UNTIL_LEARNT:
            phrases.append(f"{_UNTIL_LEARNT[trait]}, which is learnt at first use")
    return phrases


async def _how_versions_differ(objects: Objects, key: str | None) -> str:
    try:
        found = await objects.find(key) if key else None
    except Denied as error:
        return f"refuses a look at {names.printable(key or '')}: {error}"
    if found is None:
        return "has no object here yet, so whether it gives ETags is learnt at first use"
    if found.facts.tag:
        return "gives ETags, so versions are told apart by size, time and ETag"
    return "gives no ETags, so versions are told apart by size and time, to the second"


async def doubts(client: Client, prefix: str) -> list[str]:
    """Return a warning if no key lies under the prefix, with what may have been meant."""
    if await _first_key(client, prefix) is not None:
        return []
    origin = f"s3://{client.bucket}/"
    found = [f"no key lies under {origin}{prefix}"]
    nearest = await _nearest_prefix(client, prefix)
    if nearest:
        found[0] += f"; the nearest prefix that exists is {origin}{nearest}"
    # The keys may be allowed to list only this prefix.
    with suppress(Denied):
        beside = await _first_key(client, prefix.removesuffix("/")) if prefix else None
        if beside and "/" not in beside.removeprefix(prefix.removesuffix("/")):
            found.append(
                f"the path is a folder, so it doesn't match {origin}{beside}; "
                "to match the start of a name, watch the folder above and set patterns"
            )
    return list(map(names.printable, found))


async def _first_key(client: Client, prefix: str) -> str | None:
    """Return a key that begins with the prefix, and if possible one that is more than a folder's marker."""
    async with aclosing(pages_of(client, prefix, deep=True, size=10)) as pages:
        async for page in pages:
            if page.objects:
                return min(page.objects, key=lambda key: key.endswith("/"))
    return None


async def _nearest_prefix(client: Client, prefix: str) -> str | None:
    """Follow the prefix from the top, and take the likest folder wherever one is missing."""
    reached = ""
    for part in prefix.split("/")[:-1]:
        with suppress(Denied):
            if await _first_key(client, f"{reached}{part}/") is None:
                folders = {name.casefold(): name for name in await _folders_in(client, reached)}
                likest = get_close_matches(part.casefold(), folders, 1)
                if not likest:
                    return reached or None
                part = folders[likest[0]]
        reached += f"{part}/"
    return reached if reached != prefix else None


async def _folders_in(client: Client, prefix: str) -> list[str]:
    found, seen = [], 0
    async with aclosing(pages_of(client, prefix, deep=False)) as pages:
        async for page in pages:
            found += [each.removeprefix(prefix).removesuffix("/") for each in page.prefixes]
            seen += len(page.objects) + len(page.prefixes)
            if seen >= _MOST_NAMES:
                break
    return found
