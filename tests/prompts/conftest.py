from tests.prompts.files import cli

__all__ = ["cli"]
