"""`rienda mask`."""

import sys

import click
import msgspec

from rienda.cli.options import with_services
from rienda.cli.output import emit
from rienda.privacy.masking import Masking
from rienda.services import Services


class _Row(msgspec.Struct):
    text: str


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
        try:
            text = sys.stdin.buffer.read().decode()
        except UnicodeDecodeError as error:
            raise click.ClickException(f"The input is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None
        sys.stdout.buffer.write(masking.masker(detector).text(text).encode())
        return
    for number, data in enumerate(sys.stdin.buffer, 1):
        try:
            if line := data.decode("utf-8-sig").strip():
                text, masker = msgspec.json.decode(line, type=_Row).text, masking.masker(detector)
                spans = masker.spans(text)
                emit({"text": masker.replace(text, spans), "spans": [span._asdict() for span in spans]})
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise click.ClickException(f'Line {number} is not a JSON object in UTF-8 with a "text": {error}.') from None
