"""The far end of an ssh session. It lives in memory, answers requests in order, and ends with its input."""

import contextlib
import os
import pwd
import sys
from typing import Any, Callable, Dict, Iterator, List, Optional

from . import operations, station, wire
from .environment import to_bytes
from .machine import file_system_of
from .outputs import StagedFiles
from .records import Record
from .stop_switch import DEFAULT_SITE_FILE

_LOGIN_TIMEOUT_S = 20.0
_ENVIRONMENT_MARK = b"\0fallow-environment\0"


def serve(greeting: str) -> None:
    """`greeting` tells the driver where the login's banners end."""
    source, sink = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def read(count: int) -> bytes:
        data = source.read(count)
        if len(data) < count:
            raise EOFError
        return data

    incoming, agent = ((_recoded(header, _to_local), data) for header, data in wire.frames(read)), _Agent()
    with contextlib.suppress(EOFError, BrokenPipeError):
        sink.write(greeting.encode())
        sink.flush()
        for request, data in incoming:
            for header, payload in agent.answer(request, data, incoming):
                sink.write(wire.encode(_recoded(header, _from_local), payload))
            sink.flush()
    os._exit(0)


def _to_local(text: str) -> str:
    return os.fsdecode(to_bytes(text))


def _from_local(text: str) -> str:
    # A command's words have been decoded already.
    with contextlib.suppress(UnicodeError):
        return os.fsencode(text).decode("utf-8", "surrogateescape")
    return text


def _recoded(value: Any, recode: Callable[[str], str]) -> Any:
    """Names travel as UTF-8. An old Python in the C locale, which is what ssh often gives, takes them for ASCII."""
    if sys.getfilesystemencoding() == "utf-8":
        return value
    if isinstance(value, dict):
        return {key: _recoded(it, recode) for key, it in value.items()}
    if isinstance(value, (list, tuple)):
        return [_recoded(it, recode) for it in value]
    return recode(value) if isinstance(value, str) else value


class _Agent:
    def __init__(self) -> None:
        self._is_logged_in = False
        self._kept: Dict[str, bytes] = {}  # the runner, which is sent once and put down whenever it is missing

    def answer(self, request: Record, data: bytes, incoming: Iterator[wire.Frame]) -> Iterator[wire.Frame]:
        name = request.pop("k")
        if name == "Fetch":
            yield from wire.pack(request["path"])
            return
        if name in ("Run", "Call") and not self._is_logged_in:
            self._is_logged_in = True
            _take_on_login_environment()
        if name == "Send":
            reply = _receive(request["path"], incoming)
        elif name == "Call":
            reply = _call(request["function"], request["arguments"])
        else:
            if name == "Put" and request.pop("is_kept"):
                data = self._kept.setdefault(request["path"], data)
            request.update({"stdin": data} if name == "Run" else {"data": data} if name in ("Write", "Put") else {})
            reply = operations.perform(name, request)
        yield reply, reply.pop("data", b"")


def _take_on_login_environment() -> None:
    """A command run by ssh lacks what the profile sets, which often includes the way to the scheduler."""
    # On standard input, since tcsh takes -l only alone.
    script = (
        b"/usr/bin/printf '\\0fallow-environment\\0'; /usr/bin/env -0; /usr/bin/printf '\\0fallow-environment\\0'\n"
    )
    shell = [os.environ.get("SHELL") or "/bin/sh", "-l"]
    fields = {"stdin": script, "timeout_s": _LOGIN_TIMEOUT_S, "environment": {}, "without": "$^", "also_look_in": ""}
    parts = operations.perform("Run", {"arguments": shell, **fields}).get("data", b"").split(_ENVIRONMENT_MARK)
    if len(parts) == 3:
        before = os.environb.get(b"PATH", b"").split(b":")
        entries = (entry.partition(b"=") for entry in parts[1].split(b"\0"))
        os.environb.update({name: value for name, _, value in entries if name})
        # Some profiles start the PATH afresh.
        after = os.environb.get(b"PATH", b"").split(b":")
        os.environb[b"PATH"] = b":".join([*(folder for folder in before if folder and folder not in after), *after])


def _receive(path: str, incoming: Iterator[wire.Frame]) -> Record:
    # The tasks' folder may be a link to one that is yet to be made.
    files = StagedFiles("/", [os.path.realpath(path)], f"fallow-{os.getpid()}")
    reply = wire.unpack(incoming, os.fsdecode(files.staged[0]))
    if not reply:
        try:
            files.move_into_place()
        except OSError as error:
            files.discard()
            return operations.failure(path, error)
    return reply


def _call(function: str, arguments: Record) -> Record:
    try:
        return {"value": _FUNCTIONS[function](**arguments)}
    except OSError as error:
        return operations.failure(error.filename or function, error)


def _expanded(path: str) -> str:
    return os.path.normpath(os.path.join(os.path.expanduser("~"), os.path.expanduser(os.path.expandvars(path))))


def _is_writable(folder: str) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.R_OK | os.W_OK | os.X_OK)


def _surroundings(folder: str) -> Record:
    if folder:
        folder = _expanded(folder)
    elif _is_writable(_expanded("~")):
        folder = _expanded("~/.local/state/fallow-remote")
    else:
        folder = "/var/tmp"
    site_file = os.environ.get("FALLOW_SITE") or DEFAULT_SITE_FILE
    site = {"path": site_file, "offset": 0, "most_bytes": 1 << 20}
    return {
        "user": pwd.getpwuid(os.getuid()).pw_name,
        "host": os.uname().nodename,
        "folder": folder,
        "file_system": file_system_of(folder),
        "site_file": site_file,
        "site_hex": operations.perform("Read", site).get("data", b"").hex(),
    }


def _likeliest_folder(candidates: List[str]) -> Optional[str]:
    return next(filter(_is_writable, map(_expanded, candidates)), None)


def _place_folder(path: str, chosen: Optional[str], candidates: List[str]) -> None:
    """Settle, once, where a campaign's tasks run: `path` becomes that folder, or a link to it."""
    operations.make_folder(os.path.dirname(path))
    target = _expanded(chosen) if chosen else _likeliest_folder(candidates)
    with contextlib.suppress(FileExistsError):
        os.symlink(target, path) if target else os.mkdir(path)


def _stamps(paths: List[str]) -> List[Optional[int]]:
    return [wire.stamp(path) for path in paths]


_FUNCTIONS: Dict[str, Callable[..., Any]] = {
    "surroundings": _surroundings,
    "likeliest_folder": _likeliest_folder,
    "place_folder": _place_folder,
    "stamps": _stamps,
    "start_runner": station.start,
    "survey_runners": station.survey,
    "stop_runners": station.stop,
}
