"""What the three stream readers share: which frames pass at once, and which wait."""

from abc import ABC, abstractmethod

from rienda.core.errors import ProviderError
from rienda.core.request import Answer
from rienda.wire import sse

# What a reader makes of a frame.
QUIET = 0  # says nothing yet, so it goes with the next frame that does
SHOW = 1  # text or reasoning
HOLD = 2  # a tool call or the ending: it and all after it wait for the guards
DROP = 3  # only Rienda asked for it

# What comes of reading JSON that isn't JSON, or hasn't the shape that its protocol promises.
UNREADABLE = (ValueError, AttributeError, KeyError, TypeError, RecursionError)


class BaseReader(ABC):
    def __init__(self, hold_all: bool) -> None:
        self.produced: list[str] = []
        self.done = False
        self._holding, self._spoken = hold_all, False
        self._splitter = sse.Splitter()
        self._kept: list[bytes] = []

    @abstractmethod
    def _read(self, data: bytes) -> int:
        """Take in one event, and say what to do with its frame."""

    @abstractmethod
    def _answer(self) -> Answer | None:
        """None if the stream never reached its ending."""

    def feed(self, data: bytes) -> bytes:
        kept, released, read, data_of = self._kept, 0, self._read, sse.data_of
        try:
            for frame in self._splitter.feed(data):
                event = data_of(frame)
                verdict = read(event) if event else QUIET
                if verdict == DROP:
                    continue
                kept.append(frame)
                if verdict == HOLD:
                    self._holding = True
                elif not self._holding and (verdict == SHOW or self._spoken):
                    released, self._spoken = len(kept), True
        except UNREADABLE as error:
            raise malformed(error) from None
        if not released or self.done:  # a stream that arrived whole leaves in one write
            return b""
        self._kept = kept[released:]
        return sse.join(kept[:released])

    def answer(self) -> Answer:
        if not self.done:
            self._holding = True
            self.feed(b"\n\n")  # some servers leave out the last blank line
        try:
            answer = self._answer()
        except UNREADABLE as error:
            raise malformed(error) from None
        if answer is None:
            raise ProviderError(
                502, "provider_cut_off", "The provider's stream ended before the answer did.", accepted=True
            )
        answer.body = sse.join(self._kept)
        return answer


def malformed(error: Exception) -> ProviderError:
    return ProviderError(502, "provider_malformed", f"The provider's answer could not be read: {error}.", accepted=True)


def failure(error: object) -> ProviderError:
    """An error that the provider sent inside a 200."""
    message = error.get("message") if isinstance(error, dict) else error
    return ProviderError(502, "provider_error", f"The provider failed: {message}", accepted=True)
