"""Sensors on the other side of a real ssh."""

import pytest

from support.waiting import until

pytestmark = pytest.mark.ssh


def test_the_probe_runs_where_the_clusters_folders_are(far):
    far.add_workstation()

    status = far.user.json("run", "true", "--range", "1-5", "--name", "c", "--protect", far.folder)

    assert status["tasks"]["done"] == 5
    assert any(cycle["load"] is not None for cycle in far.user.json("explain", "c"))


def test_the_servers_load_average_is_read_until_the_link_is_cut(far):
    user = far.user.on_local(sensor="loadavg:far", sensor_reference=1000)
    user.fallow("submit", "sleep 600", "--range", "1-50", "--name", "c")
    until(lambda: any(cycle["load"] is not None for cycle in user.json("explain", "c")))

    far.cable.unplug()

    until(lambda: "the loadavg sensor fails: far cannot be reached" in user.json("status", "c")["why"])
    user.fallow("cancel", "c")
