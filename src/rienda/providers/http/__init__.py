"""POSTs to providers over kept-alive connections. llhttp reads the answers, and asyncio does the sockets and TLS.

Everything else in Rienda uses aiohttp. Here its work on each chunk of a stream would cost more than all the guards do.
"""

from rienda.providers.http.address import Address, Unreachable
from rienda.providers.http.client import Client
from rienda.providers.http.connection import Broken, Connection

__all__ = ["Address", "Broken", "Client", "Connection", "Unreachable"]
