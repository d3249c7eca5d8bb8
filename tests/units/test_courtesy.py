"""How the local runner reads the machine, against a stand-in for /proc and /sys."""

import pytest

from fallow.runner.courtesy import Courtesy
from fallow.runner.machine import Machine
from fallow.runner.processes import TICKS_PER_S


class Workstation(Machine):
    def __init__(self, root):
        super().__init__(str(root))
        self.root = root
        self.now_s = self.idle_total_s = self.own_s = 0.0
        self.write("proc/self/cgroup", "0::/user/me\n")
        self.set_memory(0.9)

    def cpus(self):
        return set(range(8))

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def set_memory(self, share_free):
        self.write("proc/meminfo", f"MemTotal: 1000000 kB\nMemAvailable: {int(share_free * 1e6)} kB\n")

    def room_after(self, courtesy, seconds, others, ours):
        for _ in range(seconds):
            self.now_s += 1
            self.own_s += ours
            self.idle_total_s += 8 - others - ours
            # The ninth CPU is outside our mask, and always idle.
            idle = [int(self.idle_total_s * TICKS_PER_S / 8)] * 8 + [int(self.now_s * TICKS_PER_S)]
            self.write("proc/stat", "".join(f"cpu{n} 0 0 0 {ticks} 0 0 0 0\n" for n, ticks in enumerate(idle)))
            room = courtesy.room(self.now_s, self.own_s, ours)
        return room


@pytest.fixture
def machine(tmp_path):
    return Workstation(tmp_path)


def test_the_count_follows_the_idle_cores_and_never_reaches_zero(machine):
    courtesy = Courtesy(8, machine)
    assert machine.room_after(courtesy, 4, others=0, ours=8) == (8, "", False)
    assert machine.room_after(courtesy, 4, others=3, ours=5) == (5, "other programs are using the cores", False)
    assert machine.room_after(courtesy, 4, others=8, ours=0).cores == 1
    assert machine.room_after(courtesy, 4, others=0.2, ours=1).cores == 8


def test_short_memory_stops_starts_and_shorter_memory_evicts(machine):
    courtesy = Courtesy(8, machine)
    machine.set_memory(0.06)
    assert machine.room_after(courtesy, 1, 0, 4) == (0, "memory is short", False)
    machine.set_memory(0.02)
    assert machine.room_after(courtesy, 1, 0, 4).must_evict
    machine.set_memory(0.5)
    assert machine.room_after(courtesy, 10, 0, 3).cores == 3
    assert machine.room_after(courtesy, 60, 0, 3).cores == 8
    machine.write("proc/pressure/memory", "some avg10=35.00 avg60=9.00 avg300=1.00 total=5\n")
    assert machine.room_after(courtesy, 1, 0, 4).cores == 0


def test_limits_of_version_2_cgroups_count_at_every_level(machine):
    machine.write("sys/fs/cgroup/user/cpu.max", "250000 100000\n")
    machine.write("sys/fs/cgroup/user/me/cpu.max", "max 100000\n")
    machine.write("sys/fs/cgroup/user/me/memory.max", "1000000\n")
    machine.write("sys/fs/cgroup/user/me/memory.stat", "anon 600000\nfile 399000\nshmem 1000\n")
    assert (machine.cores(), machine.memory_bytes()) == (2, (1_000_000, 399_000))
    machine.write("sys/fs/cgroup/user/me/memory.high", "800000\n")
    assert machine.memory_bytes() == (800_000, 199_000)


def test_limits_of_version_1_cgroups(machine):
    machine.write("proc/self/cgroup", "4:cpu,cpuacct:/me\n3:memory:/me\n")
    machine.write("sys/fs/cgroup/cpu,cpuacct/me/cpu.cfs_quota_us", "300000\n")
    machine.write("sys/fs/cgroup/cpu,cpuacct/me/cpu.cfs_period_us", "100000\n")
    machine.write("sys/fs/cgroup/memory/me/memory.limit_in_bytes", "9223372036854771712\n")
    assert (machine.cores(), machine.memory_bytes()) == (3, (1_024_000_000, 921_600_000))
