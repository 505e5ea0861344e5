"""What the three stream readers share: which frames pass at once, and which wait."""

from abc import ABC, abstractmethod

from rienda.core.errors import ProviderError
from rienda.core.request import Answer
from rienda.wire import sse

# What comes of reading JSON that isn't JSON, or hasn't the shape that its protocol promises.
UNREADABLE = (ValueError, AttributeError, KeyError, TypeError, RecursionError)


class BaseReader(ABC):
    """Frames pass from the first piece of an answer on, until a tool call or the ending. From there they all wait."""

    def __init__(self, hold_all: bool) -> None:
        self.produced: list[str] = []
        self.done = False
        self._splitter = sse.Splitter()
        self._early: list[bytes] = []  # frames that say nothing yet, and go with the first that does
        self._held: list[bytes] = []
        self._holding, self._spoke_before_holding = hold_all, False
        self._held_from = 0  # a place among the frames that are being read
        self._unwanted: set[bytes] = set()  # the data of held frames that only Rienda asked for

    @abstractmethod
    def _read(self, events: list[bytes]) -> None:
        """Takes in each frame's data. It gets a whole burst, since a call for each frame would double the cost."""

    @abstractmethod
    def _answer(self) -> Answer | None:
        """None if the stream never reached its ending."""

    def _hold(self, place: int) -> None:
        if not self._holding:
            self._holding, self._held_from, self._spoke_before_holding = True, place, bool(self.produced)

    def feed(self, data: bytes) -> bytes:
        frames, was_holding = self._splitter.feed(data), self._holding
        try:
            self._read(events := sse.data_in(frames))
        except UNREADABLE as error:
            raise malformed(error) from None
        if self._holding:
            frames, held = (b"", frames) if was_holding else _cut(frames, len(events) - self._held_from)
            self._held.append(held)
        has_spoken = self._spoke_before_holding if self._holding else self.produced
        if self.done or not has_spoken:  # a stream that arrived whole leaves in one write
            self._early.append(frames)
            return b""
        if self._early:
            frames, self._early = b"".join([*self._early, frames]), []
        return frames

    def answer(self) -> Answer:
        if not self.done:
            self._hold(0)
            self.feed(b"\n\n")  # some servers leave out the last blank line
        try:
            answer = self._answer()
        except UNREADABLE as error:
            raise malformed(error) from None
        if answer is None:
            raise ProviderError(
                502, "provider_cut_off", "The provider's stream ended before the answer did.", accepted=True
            )
        held = b"".join(self._held)
        if self._unwanted:
            held = sse.join([frame for frame in held.split(sse.END)[:-1] if sse.data_of(frame) not in self._unwanted])
        answer.body = b"".join([*self._early, held])
        return answer


def _cut(frames: bytes, last: int) -> tuple[bytes, bytes]:
    """All but the last few frames, and those."""
    end = len(frames) - len(sse.END)
    for _ in range(last):
        if (end := frames.rfind(sse.END, 0, end)) < 0:
            return b"", frames
    return frames[: end + len(sse.END)], frames[end + len(sse.END) :]


def malformed(error: Exception) -> ProviderError:
    return ProviderError(502, "provider_malformed", f"The provider's answer could not be read: {error}.", accepted=True)


def failure(error: object) -> ProviderError:
    """An error that the provider sent inside a 200."""
    message = error.get("message") if isinstance(error, dict) else error
    return ProviderError(502, "provider_error", f"The provider failed: {message}", accepted=True)
