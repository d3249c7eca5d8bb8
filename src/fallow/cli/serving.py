"""`fallow serve` and `fallow token`."""

import shlex
import socket
import sys
from pathlib import Path
from typing import Annotated

import typer

from fallow.cli.arguments import JsonFlag
from fallow.cli.output import say, show_json
from fallow.model.errors import InputError
from fallow.model.printable import printable

app = typer.Typer()
_PANEL = "Dashboard and shell"


@app.command(rich_help_panel=_PANEL)
def serve(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="On 127.0.0.1. Default: 8642, or any free one.")
    ] = None,
    socket_path: Annotated[
        Path | None, typer.Option("--socket", metavar="PATH", help="Listen on a Unix socket instead.")
    ] = None,
    simulations: Annotated[
        Path, typer.Option(metavar="DIR", help="Show the simulations that are saved under this folder.")
    ] = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Serve the dashboard, the REST API and the metrics, until Ctrl-C. Campaigns run without it."""
    if port is not None and socket_path is not None:
        raise InputError("--port and --socket exclude each other", "give one of them")
    from fallow.api.simulating.shelf import Shelf
    from fallow.web import server

    shelf = Shelf(simulations)
    with server.on_loopback(port) if socket_path is None else server.on_unix_socket(socket_path) as listener:
        from fallow.web.app import make_app

        application = make_app(shelf)
        if socket_path is None:
            port = listener.getsockname()[1]
            target, where = f"{server.LOOPBACK}:{port}", {"url": f"http://{server.LOOPBACK}:{port}"}
        else:
            target, where = str(socket_path.absolute()), {"socket": str(socket_path.absolute())}
        say(f"Serving on {where.get('url', target)}. `fallow token` prints the token; Ctrl-C ends the server.")
        _invite(port or server.DEFAULT_PORT, target)
        if as_json:
            show_json(where)
            sys.stdout.flush()
        server.serve(application, listener)


def _invite(port: int, target: str) -> None:
    """Only on a terminal: anything else may be a log."""
    from fallow.api import tokens
    from fallow.api.cigri.shapes import user_name

    terminal = next((stream for stream in (sys.stderr, sys.stdout) if stream.isatty()), None)
    if terminal is None:
        return
    tunnel = shlex.join(["ssh", "-N", "-L", f"{port}:{target}", f"{user_name()}@{socket.gethostname()}"])
    # A browser never sends what follows the #.
    link = f"http://127.0.0.1:{port}/#token={tokens.token()}"
    print(printable(f"\nOpen:\n  {link}\nFrom your laptop, first run there:\n  {tunnel}\n"), file=terminal, flush=True)


@app.command(rich_help_panel=_PANEL)
def token(
    read_only: Annotated[bool, typer.Option("--read-only", help="The one for colleagues and Prometheus.")] = False,
    renew: Annotated[bool, typer.Option("--renew", help="Make a new one. The old one stops working.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print the token that opens `fallow serve`. Whoever has it can run commands as you."""
    from fallow.api import tokens

    text = tokens.token(read_only=read_only, renew=renew)
    if as_json:
        show_json({"token": text, "read_only": read_only, "file": str(tokens.token_file(read_only=read_only))})
    else:
        print(text)
