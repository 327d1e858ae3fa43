"""`dead-letters`: the messages that could not be used."""

import typer

dead_letters = typer.Typer(help="List dead letters, and send them again.", no_args_is_help=True)
