"""Who a request comes from."""

import base64
import contextlib
import hmac
import secrets
import time
from enum import StrEnum

from fallow.api import tokens
from fallow.model.errors import InputError

_REREAD_S = 1.0


class Role(StrEnum):
    OWNER = "owner"
    WATCHER = "watcher"


class Keys:
    """The tokens, and what a browser gets in exchange for one.

    A dashboard that is left open keeps calling its port, which another user may take once this server has gone. So the
    browser holds only a key that dies with this process. Its cookie, which every port of the host gets to see, opens
    nothing but the dashboard's own scripts and styles.
    """

    def __init__(self) -> None:
        self.file_pass = secrets.token_hex(16)
        self._secret = secrets.token_bytes(32)
        self._tokens = {role: tokens.token(read_only=role is Role.WATCHER) for role in Role}
        self._read_s = time.monotonic()

    def session_key(self, role: Role) -> str:
        return hmac.new(self._secret, self._tokens[role].encode(), "sha256").hexdigest()

    def role_of(self, authorization: str) -> Role | None:
        """From a Bearer header, or a Basic one with any user's name."""
        scheme, _, value = authorization.partition(" ")
        offered = value.strip().encode() if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic":
            with contextlib.suppress(ValueError):
                offered = base64.b64decode(value).partition(b":")[2]
        if time.monotonic() - self._read_s > _REREAD_S:
            self._read_again()
        for role, token in self._tokens.items():
            if any(hmac.compare_digest(offered, key.encode()) for key in (token, self.session_key(role))):
                return role
        return None

    def _read_again(self) -> None:
        """A token may have been renewed. One whose file has become unsafe opens nothing."""
        self._read_s, self._tokens = time.monotonic(), {}
        for role in Role:
            with contextlib.suppress(InputError, OSError):
                self._tokens[role] = tokens.token(read_only=role is Role.WATCHER)
