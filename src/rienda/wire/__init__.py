"""The providers' protocols: bytes to a neutral request and answer, and back. No I/O."""

from rienda.wire.base import BaseWire
from rienda.wire.chat import Chat
from rienda.wire.messages import Messages
from rienda.wire.plain import Embeddings, MessagesTokenCount, ResponsesTokenCount
from rienda.wire.responses import Responses

CHAT, RESPONSES, MESSAGES, EMBEDDINGS = Chat(), Responses(), Messages(), Embeddings()

WIRES: dict[str, BaseWire] = {
    wire.path: wire for wire in (CHAT, RESPONSES, MESSAGES, EMBEDDINGS, MessagesTokenCount(), ResponsesTokenCount())
}
