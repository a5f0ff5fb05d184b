"""The `serve` command."""

from __future__ import annotations

import html
import os
import secrets
import socket
import sys
import webbrowser
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tapehouse.core.errors import InputError, import_extra

_LOOPBACK = "127.0.0.1"


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8642, show_default=True, help="0 picks a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.pass_obj
def serve(db: Path, port: int, no_browser: bool) -> None:
    """Open the workbench on this machine, for the current folder. Whoever has its address can run code as you."""
    for module in ("fastapi", "python_multipart"):
        import_extra(module, "web")
    uvicorn = import_extra("uvicorn", "web")
    from tapehouse.web.app import create_app

    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(f"Port {port} cannot be used: {error.strerror}. Choose another with --port.") from None
    with listener, TemporaryDirectory() as private_folder:
        # asyncio sets this only on sockets of its own. Without it each reply waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _, port = listener.getsockname()
        token = secrets.token_urlsafe(32)
        app = create_app(Path.cwd(), db, token, port)
        # Jobs keep the usual wait for a locked warehouse. A page soon says who holds it instead.
        os.environ.setdefault("TAPEHOUSE_LOCK_WAIT", "15")
        address = f"http://{_LOOPBACK}:{port}/?token={token}"
        click.echo(address)
        click.echo("The workbench is at that address. Stop it with Ctrl-C.", err=True)
        if sys.stdout.isatty() and not no_browser:
            _open_in_browser(address, Path(private_folder))
        # No access log: it would hold the token.
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])


def _open_in_browser(address: str, private_folder: Path) -> None:
    """Through a file, as other users of the machine can read a browser's command line."""
    redirect = private_folder / "workbench.html"
    redirect.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(address)}">', encoding="utf-8")
    webbrowser.open(redirect.as_uri())
