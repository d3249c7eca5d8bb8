"""`fallow status`, without the argument parser: loading that takes longer than the answer."""

import msgspec

from fallow.api.campaigns import watching
from fallow.cli.campaign_text import show_status
from fallow.cli.output import say, show, show_json, show_table
from fallow.model.units import format_duration


def print_status(name: str | None, as_json: bool) -> None:
    if name is not None:
        show_status(watching.status(name), as_json)
        return
    statuses = watching.statuses()
    if as_json:
        show_json(msgspec.to_builtins(statuses))
    elif not statuses:
        say("There are no campaigns yet. Try: fallow run 'echo {}' --range 1-10")
    else:
        columns = ("total", "done", "failed", "running", "waiting")
        show_table(
            ["NAME", "STATE", *map(str.upper, columns), "TIME LEFT"],
            [
                [
                    it.name,
                    it.state,
                    *(f"{getattr(it.tasks, column):,}" for column in columns),
                    time_cell(it.time_left_s),
                ]
                for it in statuses
            ],
        )
        for it in statuses:
            if it.why and (not it.tasks.running or it.driver is None):
                show(f"{it.name} is waiting because {it.why}")


def time_cell(time_s: float | None) -> str:
    return "" if time_s is None else format_duration(time_s)
