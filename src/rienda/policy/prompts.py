"""How settings, suites and commands name a prompt."""


def split_label(label: str) -> tuple[str, str | None]:
    """A prompt's name, and its version if the label is `name@version`."""
    name, _, version = label.partition("@")
    return name.strip(), version.strip() or None
