"""Rienda: the authority between an LLM agent and its models and tools."""

__version__ = "0.1.0"
