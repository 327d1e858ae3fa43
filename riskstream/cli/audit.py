"""`audit`: reading, checking and keeping the archive."""

import typer

audit = typer.Typer(help="Explain, verify, replay and export past decisions.", no_args_is_help=True)
