"""Find a policy or a cluster kind by name: built in, from an entry point, or as `path/to/file.py:Class`."""

import importlib
import importlib.util
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fallow.model.errors import InputError, unknown_name


def find_plugin(name: str, *, what: str, built_in: Mapping[str, str], group: str, folder: Path = Path()) -> Any:
    """The class or factory called `name`.

    `built_in` maps names to `module:attribute`, so that only the chosen one is imported. `group` is the entry
    point group of other packages, and a relative file is looked for in `folder`.
    """
    if name in built_in:
        module, _, attribute = built_in[name].partition(":")
        return getattr(importlib.import_module(module), attribute)
    file, _, attribute = name.rpartition(":")
    if file.endswith(".py"):
        return _from_file(folder / file, attribute)
    from importlib.metadata import entry_points

    installed = {entry.name: entry for entry in entry_points(group=group)}
    if name in installed:
        return installed[name].load()
    raise unknown_name(what, name, [*built_in, *installed], "give path/to/file.py:Class")


def anchored(name: str, folder: Path = Path()) -> str:
    """`name` with its file made absolute, so that another process finds it too."""
    file, _, attribute = name.rpartition(":")
    return f"{(folder / file).resolve()}:{attribute}" if file.endswith(".py") else name


def _from_file(path: Path, attribute: str) -> Any:
    if not path.is_file():
        raise InputError("no such file", "check the path before the colon", path=path)
    module_name = f"fallow_plugin_{zlib.crc32(bytes(path.resolve())):08x}"
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None and spec.loader is not None
    # Dataclasses look their module up while the file runs.
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # As for a script, the modules beside it can be imported; last, so that they hide none of ours.
    if str(path.resolve().parent) not in sys.path:
        sys.path.append(str(path.resolve().parent))
    with users_code(path):
        spec.loader.exec_module(module)
    if not hasattr(module, attribute):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise unknown_name("class", attribute, classes, "define it in this file").at(path)
    return getattr(module, attribute)


def file_of(name: str, code: Any) -> Path:
    """Where the plugin called `name` is written. `code` is its class, or one of its methods."""
    import inspect

    return Path(name.rpartition(":")[0] or inspect.getfile(code))


@contextmanager
def users_code(path: Path, now_s: float | None = None) -> Iterator[None]:
    """Whatever goes wrong within, `sys.exit` included, becomes bad input at its last line in `path`.

    With `now_s`, this is a step of a run, and the message says when.
    """
    try:
        yield
    except InputError as error:
        if now_s is None:
            raise
        raise InputError(f"at {now_s:.15g} s: {error.cause}", error.remedy, path=path, line=error.line) from error
    except (Exception, SystemExit) as error:
        import traceback

        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename).resolve() == path.resolve()]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        when = "" if now_s is None else f"at {now_s:.15g} s: "
        raise InputError(
            f"{when}{type(error).__name__}: {error}", "mend the code there", path=path, line=line
        ) from error
