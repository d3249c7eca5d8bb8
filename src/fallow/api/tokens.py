"""The two tokens that open `fallow serve`, each in a file that only its owner reads."""

import os
import re
import secrets
from pathlib import Path

from fallow.model.errors import InputError
from fallow.store import files
from fallow.store.home import Home


def token_file(*, read_only: bool = False) -> Path:
    return Home.find().state / ("token.read-only" if read_only else "token")


def token(*, read_only: bool = False, renew: bool = False) -> str:
    """Made at first use. After `renew`, the old one opens nothing, even on a server that is running."""
    path = token_file(read_only=read_only)
    if renew or not path.exists():
        Home.find().prepare()
        (files.replace_whole if renew else files.create_whole)(path, f"{secrets.token_hex(24)}\n".encode())
    remedy = f"make a new one with `fallow token --renew{' --read-only' * read_only}`"
    with path.open("rb") as file:
        about = os.fstat(file.fileno())
        if about.st_mode & 0o077 or about.st_uid != os.geteuid():
            raise InputError("others may have read this token", remedy, path=path)
        text = file.read(1000).strip()
    if not re.fullmatch(rb"[\w-]{32,200}", text):
        raise InputError("this is not a token", remedy, path=path)
    return text.decode()
