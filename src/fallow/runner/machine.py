"""What this machine has left: idle cores and memory, within the affinity mask and the cgroup's limits."""

import functools
import glob
import os
from typing import Dict, Iterator, List, Optional, Set, Tuple

from .processes import TICKS_PER_S, read_text


def _table(text: str) -> Dict[str, int]:
    rows = (line.replace(":", " ").split() for line in text.splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


class Machine:
    def __init__(self, root: str = "") -> None:
        """`root` is the folder that holds `proc` and `sys`."""
        self._root = root

    def cpus(self) -> Set[int]:
        return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))

    def cores(self) -> int:
        quotas = [float(len(self.cpus()))]
        for folder in self._cgroups("cpu"):
            quota = read_text(f"{folder}/cpu.max").split() or [
                read_text(f"{folder}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
            ]
            if quota[0].isdigit():
                quotas.append(int(quota[0]) / int(quota[1]))
        return max(1, int(min(quotas)))

    def idle_s(self) -> Optional[float]:
        """The time that our CPUs have spent on nobody's work since boot."""
        names = {f"cpu{number}" for number in self.cpus()}
        rows = [line.split() for line in read_text(f"{self._root}/proc/stat").splitlines()]
        # Idle, waiting for I/O, and stolen by the hypervisor.
        ticks = [int(row[4]) + int(row[5]) + int(row[8]) for row in rows if row and row[0] in names]
        return sum(ticks) / TICKS_PER_S if ticks else None

    def memory_bytes(self) -> Optional[Tuple[int, int]]:
        """Total and available memory."""
        info = _table(read_text(f"{self._root}/proc/meminfo"))
        if "MemAvailable" not in info:
            return None
        total, available = info["MemTotal"] * 1024, info["MemAvailable"] * 1024
        for folder in self._cgroups("memory"):
            # Above memory.high, the kernel kills nothing but slows every process to a crawl.
            texts = (read_text(f"{folder}/memory.{name}").strip() for name in ("max", "high", "limit_in_bytes"))
            limit = min((int(text) for text in texts if text.isdigit()), default=None)
            if limit is not None and limit < info["MemTotal"] * 1024:
                usage = _table(read_text(f"{folder}/memory.stat"))
                # The page cache is left out, since it gives way.
                used = sum(
                    usage.get(key, 0) for key in ("anon", "total_rss", "shmem" if "anon" in usage else "total_shmem")
                )
                total, available = min(total, limit), min(available, limit - used)
        return total, available

    def memory_stall_percent(self) -> float:
        """The share of the last ten seconds in which some process waited for memory."""
        fields = read_text(f"{self._root}/proc/pressure/memory").split()
        return float(fields[1].partition("=")[2]) if len(fields) > 1 else 0.0

    def out_of_memory_kills(self) -> int:
        """Kills by the kernel since boot, those at a cgroup's limit included."""
        count = read_text(f"{self._root}/proc/vmstat").partition("\noom_kill ")[2].partition("\n")[0]
        return int(count or 0)

    def _cgroups(self, controller: str) -> Iterator[str]:
        """This process's cgroup and those above it, in either version's tree."""
        for line in read_text(f"{self._root}/proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                parts = path.rstrip("/").split("/")
                for depth in range(1, len(parts) + 1):
                    yield f"{self._root}/sys/fs/cgroup/{controllers}" + "/".join(parts[:depth])


def visible_gpus() -> int:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return sum(device not in ("", "-1") for device in os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    return len(glob.glob("/dev/nvidia[0-9]*"))


@functools.lru_cache()
def file_system_of(path: str) -> str:
    return mount_of(path)[0]


def mount_of(path: str) -> Tuple[str, List[str]]:
    """The kind of file system that holds `path`, and its options."""
    path, mounts = os.path.realpath(path), [line.split() for line in read_text("/proc/self/mounts").splitlines()]
    above = [(len(mount[1]), order, mount) for order, mount in enumerate(mounts) if _is_within(path, mount[1])]
    return (max(above)[2][2], max(above)[2][3].split(",")) if above else ("unknown", [])


def _is_within(path: str, mount_point: str) -> bool:
    return (path + "/").startswith(mount_point.replace("\\040", " ").rstrip("/") + "/")
