"""What stands in for a masked value: its type and a keyed hash, such as PERSON_7f3a9c01d2e4."""

import re

TYPE = r"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)*"
MAX_TYPE_CHARS = 32
HASH_CHARS = 12

# As Rienda writes one. It may touch other letters, as before a Korean particle.
PLACEHOLDER = re.compile(rf"(?P<type>[A-Z][A-Z0-9_]{{0,{MAX_TYPE_CHARS - 1}}})_(?P<hash>[0-9a-f]{{{HASH_CHARS}}})")
