"""The proxy that the environment names for a URL."""

from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass


def proxy_for(url: str) -> str | None:
    """aiohttp's `trust_env` looks it up in a thread, on every request: that is slow, and fails while Python exits."""
    address = urlsplit(url)
    return None if proxy_bypass(address.hostname or "") else getproxies().get(address.scheme)
