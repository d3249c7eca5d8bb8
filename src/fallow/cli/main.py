"""The `fallow` command: turns errors into messages and exit statuses."""

import io
import logging
import os
import sys

from fallow.cli.output import EXIT_BAD_INPUT, EXIT_FAILED, EXIT_INTERRUPTED, Warnings, say
from fallow.model.errors import FallowError, InputError


def _keep_numpy_to_one_thread() -> None:
    """Or importing it starts a spinning thread for each core of a login node, for matrices that are all small."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        # Not in os.environ, which is what tasks and jobs get.
        os.putenv("OPENBLAS_NUM_THREADS", "1")


def _dispatch(arguments: list[str]) -> None:
    words = [word for word in arguments[1:] if word != "--json"]
    if arguments[:1] == ["status"] and len(words) <= 1 and not any(word.startswith("-") for word in words):
        from fallow.cli.status import print_status

        print_status(words[0] if words else None, "--json" in arguments)
    elif arguments[:1] == ["deadline"]:
        # Its start-up counts against the deadline, so the other commands are not loaded.
        from fallow.cli import deadline

        deadline.app(arguments[1:], prog_name="fallow deadline")
    else:
        _keep_numpy_to_one_thread()
        from fallow.cli.commands import app

        app(arguments, prog_name="fallow")


def _flush_results() -> None:
    """Here and not at exit, where Python would report a failure as an ignored exception."""
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def main() -> None:
    # With a stream closed, as by `2>&-`, Python leaves None in its place.
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        # A locale that cannot spell a user's text must not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("fallow").addHandler(Warnings())
    logging.getLogger("fallow").setLevel(logging.INFO)
    # Without a home folder it uses a temporary cache, and says so at length.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        try:
            _dispatch(sys.argv[1:])
        finally:
            _flush_results()
    except FallowError as error:
        say(f"fallow: {error}")
        sys.exit(EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED)
    except MemoryError as error:
        # The frames hold what filled the memory.
        error.__traceback__ = error.__context__ = None
        say("fallow: the memory ran out; give a smaller input, or raise the limit that `ulimit -v` shows")
        sys.exit(EXIT_BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except BrokenPipeError:
        pass  # The reader has seen enough, as `head` does.
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        say(f"fallow: {place}{error.strerror or error}; check the path, its permissions and the free space")
        sys.exit(EXIT_BAD_INPUT)
