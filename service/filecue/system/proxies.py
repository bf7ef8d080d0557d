"""The proxy that the environment names for a server."""

from urllib.request import getproxies, proxy_bypass


def proxy_for(scheme: str, host: str) -> str | None:
    is_direct = host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host)
    proxy = None if is_direct else getproxies().get(scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
