"""What Slurm and OAR have in common: asking through commands, tags, and a job script's first lines."""

import os
import re
import shlex
from dataclasses import replace
from typing import ClassVar

from fallow.clusters.exchange import Exchange, Reply, Run
from fallow.model.cluster import ClusterUnavailable
from fallow.model.settings import ClusterSettings

TAG = r"fallow-[0-9a-f]{8}-[0-9a-z]+"
# Unlike the driver's own job, which is a normal one.
BUNDLE_TAG = re.compile(r"fallow-[0-9a-f]{8}-[0-9a-f]+")
DRIVER_JOB_REMEDY = "see the settings driver_partition, driver_options and driver_time"

PYTHONS = ("/usr/bin/python3", "python3", "/usr/libexec/platform-python")
_FIND_PYTHON = """for python in {pythons}; do
    "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 6))' 2>/dev/null && break
    python=
done
[ -n "$python" ] || {{ echo "fallow: this node has no Python 3.6 or later; set one with python=PATH" >&2; exit 1; }}"""


def lines_that_find_python(settings: ClusterSettings) -> str:
    """Shell that leaves the node's Python in `$python`, or ends the job with the reason."""
    return _FIND_PYTHON.format(pythons=shlex.join([settings.python] if settings.python else PYTHONS))


class BatchClient:
    scheduler_name: ClassVar[str]

    def __init__(self, settings: ClusterSettings, exchange: Exchange) -> None:
        self._settings = settings
        self._exchange = exchange

    def try_all(self, *commands: Run) -> list[Reply]:
        return self._exchange.perform(commands)

    def try_until_stalled(self, *commands: Run) -> list[Reply]:
        series = os.urandom(6).hex()
        return self.try_all(*(replace(command, series=series) for command in commands))

    def ask(self, *commands: Run) -> list[str]:
        """What each command printed. Raises ClusterUnavailable if any failed."""
        return [self.text_of(*pair) for pair in zip(commands, self.try_until_stalled(*commands), strict=True)]

    def text_of(self, command: Run, reply: Reply) -> str:
        if reply.exit_code != 0:
            raise ClusterUnavailable(f"{self.scheduler_name} does not answer ({complaint(command, reply)})")
        return reply.text


def complaint(command: Run, reply: Reply) -> str:
    """Why a command failed, in one line."""
    lines = [line.strip() for line in (reply.stderr or reply.text).splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line.lower()] or lines[-1:]
    text = "; ".join(dict.fromkeys(filter(None, [reply.error, *errors[-3:]])))
    return text[:400] or f"{command.arguments[0]} exited with {reply.exit_code}"
