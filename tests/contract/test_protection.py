"""A sensor holds a campaign back on every kind of cluster."""

from support.waiting import until

WRITES = "dd if=/dev/zero of=out{} bs=1M count=1 conv=fsync status=none"


def test_work_stops_while_the_load_is_high_and_goes_on_after(user):
    (user.folder / "load").write_text("9")
    user.fallow("cluster", "set", user.cluster, f"sensor=command:cat {user.folder}/load", "sensor_reference=3")
    user.fallow("submit", WRITES, "--range", "1-4", "--name", "c")

    until(
        lambda: (
            user.json("status", "c")["why"]
            == "the file server is at 9 (reference 3), so no task that uses it starts for now"
        )
    )
    assert set(user.attempts().values()) == {0}
    (user.folder / "load").write_text("1")

    assert user.json("wait", "c")["tasks"]["done"] == 4
    cycles = user.json("explain", "c", "--last", 500)
    assert {(9, 3), (1, 3)} <= {(cycle["load"], cycle["load_reference"]) for cycle in cycles}
