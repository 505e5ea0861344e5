"""`rienda mask`."""

import sys
from collections.abc import Iterator

import click

from rienda.cli.options import with_services
from rienda.cli.output import emit
from rienda.policy.rows import json_rows
from rienda.privacy.masking import Masking
from rienda.services import Services


def _decoded(data: bytes, where: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise click.ClickException(f"{where} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None


def _texts() -> Iterator[str]:
    """Of the JSON Lines on standard input, each as soon as its line is there."""
    for number, data in enumerate(sys.stdin.buffer, 1):
        lines = _decoded(data, f"Line {number}").removeprefix("\ufeff").replace("\r", "\n")
        for line, cells in json_rows(lines, "Standard input", number):
            if not isinstance(text := dict(cells).get("text"), str):
                raise click.ClickException(f'Line {line} needs a "text" that is a string.')
            yield text


@click.command()
@click.option("--jsonl", "--json", "as_rows", is_flag=True, help="Read {text} a line, and print {text, spans}.")
@with_services
async def mask(services: Services, as_rows: bool) -> None:
    """Mask the personal data in standard input, as it would be masked in a request."""
    masking = services.shared(Masking)
    detector = await masking.detector()
    if not services.policy.pii.enabled:
        click.echo("`pii.enabled` is false, so requests are not masked like this.", err=True)
    if not as_rows:
        text = _decoded(sys.stdin.buffer.read(), "The input")
        sys.stdout.buffer.write(masking.masker(detector).text(text).encode())
        return
    for text in _texts():
        masker = masking.masker(detector)
        spans = masker.spans(text)
        emit({"text": masker.replace(text, spans), "spans": [span._asdict() for span in spans]})
