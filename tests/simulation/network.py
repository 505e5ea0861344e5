"""The network between simulated processes and a real Redis. The seed decides what is late, and what is lost."""

import asyncio
import socket
from collections import deque

AGED_EVERY_S = 0.05

# Redis goes by the real clock, so simulated time is taken off whatever will soon expire.
AGE = """
for _, key in ipairs(redis.call('KEYS', '*')) do
    local left = redis.call('PTTL', key)
    if left > 0 and left < 3600000 then redis.call('PEXPIRE', key, left - ARGV[1]) end
end
"""
END = b"the end of a simulated write"


class Connection(asyncio.Transport):
    def __init__(self, network, loop, protocol):
        super().__init__()
        self._network, self._loop, self._protocol = network, loop, protocol
        self._socket = socket.create_connection(("127.0.0.1", network.redis.port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._on_their_way, self._is_closed, self.has_subscribed = deque(), False, False

    def write(self, data):
        """It travels on the agents' loop, so it arrives even if its sender crashes meanwhile."""
        self._on_their_way.append(data)
        self._network.later(self._arrive)

    def _arrive(self):
        if self._on_their_way:
            data = self._on_their_way.popleft()
            self.has_subscribed |= b"SUBSCRIBE" in data
            self._network.age()
            self.exchange(data)
            self._network.spread_news()

    def exchange(self, data):
        """Redis answers in order, so the echo of a last command ends all that it has to say."""
        self._socket.sendall(data + b'PING "%s"\r\n' % END)
        replies, echo = b"", b"$%d\r\n%s\r\n" % (len(END), END)
        while not replies.endswith(echo):
            replies += self._socket.recv(1 << 20)
        if replies := replies.removesuffix(echo).removesuffix(b"*2\r\n$4\r\npong\r\n"):
            self._loop.call_soon(lambda: self._is_closed or self._protocol.data_received(replies))

    def cut(self, loses_requests):
        """A request that isn't lost may arrive after its sender has asked again on a new connection."""
        if loses_requests:
            self._on_their_way.clear()
        if not self._is_closed:
            self._is_closed = True
            self._loop.call_soon(self._protocol.connection_lost, None)

    def abort(self):
        self._is_closed = True

    def is_closing(self):
        return self._is_closed

    def close(self):
        self._socket.close()


class Network:
    def __init__(self, world, redis):
        self._world, self.redis, self._connections = world, redis, []
        self._aged_at = self._down_until = 0.0
        self._delays = world.chance.choice(((0,), (0, 0, 0.002), (0, 0.002, 0.03)))

    async def connect(self, protocol_factory, *address, ssl):
        if self._world.machine.monotonic() < self._down_until:
            raise ConnectionRefusedError("refused")
        protocol = protocol_factory()
        self._connections.append(connection := Connection(self, asyncio.get_running_loop(), protocol))
        protocol.connection_made(connection)
        return connection, protocol

    def later(self, act):
        self._world.loop.call_later(self._world.chance.choice(self._delays), act)

    def age(self):
        if (seconds := self._world.machine.monotonic() - self._aged_at) >= AGED_EVERY_S:
            self.redis.client.eval(AGE, 0, round(seconds * 1000))
            self._aged_at += seconds

    def spread_news(self):
        for connection in self._connections:
            if connection.has_subscribed and not connection.is_closing():
                self.later(lambda connection=connection: connection.exchange(b""))

    def go_down(self, seconds):
        self._down_until = max(self._down_until, self._world.machine.monotonic() + seconds)
        for connection in self._connections:
            connection.cut(loses_requests=self._world.chance.random() < 0.5)

    def close(self):
        for connection in self._connections:
            connection.close()
