"""Workflows take the campaigns' commands and flags in the same sense."""

import time

from fallow.store.campaigns import read_spec


def write_flow(user, *names):
    steps = (f'[[task]]\nname = "{name}"\nrun = "echo I am {name}"\nexpect = "1s"\n' for name in names)
    (user.folder / "flow.toml").write_text("".join(steps))


def test_digits_are_a_tasks_number_and_otherwise_its_name(local):
    write_flow(local, "2024", "1", "03")
    local.fallow("flow", "run", "flow.toml", "--name", "f")

    assert [local.json("logs", "f", it)["output"] for it in ("2024", "03")] == ["I am 2024\n", "I am 03\n"]
    both = local.fallow("logs", "f", "1")
    assert both.stdout == b"I am 2024\n" and "the task named '1' is number 2" in both.said


def test_submit_has_a_dry_run_and_takes_a_time_of_day(local):
    write_flow(local, "a")
    moment = (time.time() + 7200) // 60 * 60

    assert [task["name"] for task in local.json("flow", "submit", "flow.toml", "--name", "f", "--dry-run")] == ["a"]
    assert not (local.home / "campaigns" / "f").exists()
    local.fallow(
        "flow", "submit", "flow.toml", "--name", "f", "--deadline", time.strftime("%H:%M", time.localtime(moment))
    )

    assert read_spec(local.home / "campaigns" / "f").flow.deadline == moment
    assert local.json("wait", "f")["state"] == "done"
