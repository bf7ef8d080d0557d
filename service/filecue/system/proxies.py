"""The proxy that the environment names for a server."""

from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass


def proxy_for(scheme: str, host: str) -> str | None:
    proxies = getproxies()
    is_direct = (
        host in ("localhost", "127.0.0.1", "::1")
        or proxy_bypass(host)
        or any(_is_in(host, each.strip()) for each in proxies.get("no", "").split(","))
    )
    proxy = None if is_direct else proxies.get(scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _is_in(host: str, network: str) -> bool:
    try:
        return ip_address(host) in ip_network(network, strict=False)
    except ValueError:
        return False
