"""Estimates tokens without a tokenizer, since each model has its own and most aren't published. It errs high."""

from rienda.core.conversation import Message

# What surrounds the text: roles, ids and markers.
MESSAGE_TOKENS = 8
CALL_TOKENS = 28
RESULT_TOKENS = 16

IMAGE_TOKENS = 1600
FILE_BYTES_A_TOKEN = 40


def _kind(byte: int) -> str:
    character = chr(byte)
    if byte >= 0x80:
        return "." if byte >= 0xE0 else "a"  # the first byte of a Korean or Chinese character weighs more
    if character.isalpha():
        return "A" if character.isupper() else "a"
    return "0" if character.isdigit() else " " if character == " " else "."


_KINDS = "".join(map(_kind, range(256))).encode()


def text_tokens(text: bytes) -> int:
    """Four bytes a token holds for prose. Punctuation, digits and the seams inside ids and hashes each add to it."""
    count = text.translate(_KINDS).count
    return (len(text) + count(b".") + count(b"0") * 3 // 2) // 4 + count(b"a0") + count(b"A0") + count(b"aA")


def message_tokens(message: Message) -> int:
    texts = [message.text, *(call.name + call.arguments for call in message.calls)]
    # A result that is only an attachment has that attachment's JSON as its text.
    encoded = [text for result in message.results if (text := result.text.encode()) != message.opaque]
    tokens = text_tokens("".join(texts).encode() + b"".join(encoded))
    tokens += MESSAGE_TOKENS + CALL_TOKENS * len(message.calls) + RESULT_TOKENS * len(message.results)
    tokens += (len(message.opaque) - message.attached_bytes) // 4 + (message.images + message.files) * IMAGE_TOKENS
    return tokens + (message.attached_bytes // FILE_BYTES_A_TOKEN if message.files else 0)
