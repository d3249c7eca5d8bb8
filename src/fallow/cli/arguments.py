"""Arguments that many commands take."""

from typing import Annotated

import typer

from fallow.cli.completing import campaign_names

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The campaign's name.", autocompletion=campaign_names)]
OptionalName = Annotated[
    str | None, typer.Argument(help="A campaign. Without one, all are listed.", autocompletion=campaign_names)
]
