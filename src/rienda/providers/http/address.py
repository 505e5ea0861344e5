"""Where a request goes, and the lines that open it."""

from base64 import b64encode

from yarl import URL

from rienda import __version__
from rienda.providers.proxy import proxy_for

_USUAL_HEADERS = {"user-agent": f"rienda/{__version__}", "accept-encoding": "gzip"}


class Unreachable(Exception):
    """Nothing of the request has left."""


def _credentials(url: URL, header: str) -> dict[str, str]:
    if not (url.user or url.password):
        return {}
    return {header: "Basic " + b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()}


def _head(line: str, headers: dict[str, str]) -> bytes:
    head = "\r\n".join([line, *map(": ".join, headers.items()), "\r\n"]).encode()
    if not head.count(b"\r") == head.count(b"\n") == len(headers) + 2:
        raise Unreachable("its key, or another header, has a line break in it")
    return head


class Address:
    """Worked out once for each URL, with the proxy that the environment names for it."""

    def __init__(self, url: URL) -> None:
        self.url, self.origin = url, str(url.origin())
        proxy = proxy_for(self.origin)
        try:
            self.proxy = URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
        except ValueError:
            raise Unreachable(f"{url.scheme}_proxy, in the environment, is not a URL") from None
        self._for_proxy = _credentials(self.proxy, "proxy-authorization") if self.proxy else {}
        self._headers = {"host": url.host_port_subcomponent or ""} | _USUAL_HEADERS | _credentials(url, "authorization")
        target = url.raw_path_qs
        if self.proxy and not self.is_tunnelled:
            target = self.origin + target
            self._headers |= self._for_proxy
        self._line = f"POST {target} HTTP/1.1"

    @property
    def is_tunnelled(self) -> bool:
        return bool(self.proxy) and self.url.scheme == "https"

    def post(self, headers: dict[str, str], length: int) -> bytes:
        return _head(self._line, {**self._headers, **headers, "content-length": str(length)})

    def open_tunnel(self) -> bytes:
        place = f"{self.url.host_subcomponent}:{self.url.port}"
        return _head(f"CONNECT {place} HTTP/1.1", {"host": place} | self._for_proxy)
