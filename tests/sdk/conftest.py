from tests.tools.support import clock, configure, scripted

__all__ = ["clock", "configure", "scripted"]
