"""What a driver must not pile up, on disk or in memory. benchmarks/long_runs.py does the same at full size."""

import gc
import os
import subprocess
import sys
import weakref

import pytest

import fallow
from fallow import Flow, Step
from fallow.formats.flows.fan_out import expand
from fallow.live import ledger, service
from fallow.store import journal, lease
from support.bench import Bench, succeeds_in
from support.flows import submit_flow
from support.month import LongDrive
from support.waiting import until

HOUR_S = 3600


@pytest.mark.parametrize("cron_s", [None, 120])
def test_the_history_on_disk_is_bounded(home, monkeypatch, cron_s):
    # With small bounds, hours show what months would.
    monkeypatch.setattr(ledger, "_MOST_CYCLES", 30)
    monkeypatch.setattr(ledger, "_LATEST_CYCLES", 10)
    monkeypatch.setattr(journal, "_LEAST_BYTES_BEFORE_SNAPSHOT", 0)
    monkeypatch.setattr(service, "_MOST_LOG_BYTES", 300)
    drive = LongDrive(home, cron_s)
    for _ in range(8):
        drive.run_for(HOUR_S)
        counts, sizes = drive.on_disk()
        assert (counts["epoch"], counts["journal"], counts["status"], counts["results"]) == (1, 1, 1, 1)
        assert counts.total() < 40 and sizes["journal"] < 150_000 and sizes["log"] < 1000 and sizes["status"] < 2000
    assert 20 < len(fallow.cycles("c")) <= 30
    assert drive.bench.epoch > 5 and fallow.status("c").tasks.done > 200 and (home / "driver" / "log.old").exists()


def test_drivers_on_many_hosts_leave_no_note_each(home, monkeypatch):
    bench = Bench(home)
    for node in range(5):
        monkeypatch.setattr(lease, "host_name", lambda node=node: f"node{node}")
        lease.holder(bench.home)
        bench.new_driver()
    assert os.listdir(home / "driver") == ["epoch.5"]


def test_a_driver_lets_go_of_the_tasks_of_what_has_ended_and_reads_them_again_for_a_retry(home):
    outcomes = ["failed"]
    bench = Bench(home, lambda order, node: (1, outcomes[0] if order.task == 1 else "done"))
    bench.submit("c", 300)
    submit_flow(bench, "flow", expand(Flow([Step("s", "work {}", range="1-5")])).recipes)
    bench.step()
    flow, rows = bench.driver.engine.campaigns["id-flow"], bench.driver.ledger.files["id-c"].tasks
    needs = weakref.ref(flow.outline.needs)
    bench.run_to_the_end()
    gc.collect()
    assert needs() is None and rows._block.cache_info().currsize == 0

    outcomes[0] = "done"
    for name in ("c", "flow"):
        bench.ask("retry", name)
    bench.run_to_the_end()
    assert [bench.status(name).state for name in ("c", "flow")] == ["done", "done"]


@pytest.mark.parametrize("sweeper", ["submit", "driver"])
def test_what_a_killed_submit_was_writing_is_cleared_away_but_not_what_a_live_one_is(local, monkeypatch, sweeper):
    def begin():
        command = [sys.executable, "-m", "fallow", "submit", "echo {}", "--params", "-", "--cluster", "local"]
        process = subprocess.Popen(command, env=local.env, cwd=local.folder, stdin=subprocess.PIPE)
        process.stdin.write(b"line\n" * 400_000)
        process.stdin.flush()
        return process, until(lambda: list(local.home.glob(f"campaigns/.draft-*-{process.pid}-*")))

    (live, live_drafts), (killed, _) = begin(), begin()
    killed.kill()
    killed.communicate()
    if sweeper == "submit":
        local.fallow("submit", "echo {}", "--params", "/dev/null", status=2)
    else:
        monkeypatch.setenv("FALLOW_HOME", str(local.home))
        Bench(local.home, succeeds_in(1)).step()
    assert list((local.home / "campaigns").iterdir()) == live_drafts
    live.kill()
    live.communicate()


def test_a_failed_poll_shows_though_slots_are_why_tasks_wait(home):
    bench = Bench(home, succeeds_in(1000))
    bench.submit("c", 10, slots=2)
    bench.run_for(30)
    bench.world.spells["down"] = float("inf")
    bench.run_for(30)
    status = bench.status("c")
    assert "--slots" in status.why and [it for it in status.notices if "the controller is down" in it]
