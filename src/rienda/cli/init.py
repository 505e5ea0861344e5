"""`rienda init`."""

import os
from importlib.resources import files
from pathlib import Path

import click

from rienda.cli.options import config_option, json_option
from rienda.cli.output import confirm
from rienda.policy.load import default_file, default_policy


@click.command()
@click.option("--force", is_flag=True, help="Replace a file that is there.")
@json_option
@config_option
def init(config: str | None, force: bool, as_json: bool) -> None:
    """Write a commented rienda.yaml."""
    path = Path(config or os.environ.get("RIENDA_CONFIG") or default_file()).expanduser()
    try:
        with path.open("wb" if force else "xb") as file:
            file.write(files("rienda.policy").joinpath("template.yaml").read_bytes())
    except FileExistsError:
        raise click.ClickException(f"{path} is already there. Give --force to replace it.") from None
    except OSError as error:
        raise click.ClickException(f"Can't write {path}: {error.strerror}. Name another file with --config.") from None
    confirm(as_json, {"file": str(path)}, f"Wrote {path}. Edit it, then run `rienda check` and `rienda serve`.")
    if (earlier := default_policy().data_path).exists():
        click.echo(
            f"With this file, data is kept beside it. Keys, runs and documents from before it stay in {earlier}: "
            "to go on with those, name that folder as `data_dir`.",
            err=True,
        )
