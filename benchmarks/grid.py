"""A campaign across the test beds. Usage, as root: testbeds/run-tests python benchmarks/grid.py [CASE]..."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import main, scratch, wall_s

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support import oar
from support.far import Far
from support.gauntlet import run_the_gauntlet
from support.user import User


@contextmanager
def _far() -> Iterator[Far]:
    with scratch() as folder:
        folder.chmod(0o755)
        far = Far(User(folder).on_local())
        try:
            yield far
        finally:
            far.user.clean_up()
            far.clean_up()


def faults() -> None:
    """5,000 tasks of 1 s over local, Slurm through ssh and OAR; ssh is down for a minute, the driver killed twice"""
    with oar.nodes_taken(takes_all=True) as nodes, _far() as far:
        far.user.oar_nodes = nodes
        far.user.on_oar()
        started_s = time.monotonic()
        done_by, after_return, in_vain = run_the_gauntlet(far, count=5000, down_s=60)
        took_s = time.monotonic() - started_s
    print(f"  every task has one result, after {took_s:.0f} s; {in_vain} attempts were in vain")
    print(f"  {', '.join(f'{name} did {count}' for name, count in sorted(done_by.items()))}")
    print(f"  remote delivered {after_return} of its results after its return")


def rate() -> None:
    """20,000 empty tasks on one Slurm, through ssh and from its login node"""
    with _far() as far:
        user, tasks = far.user, (": {}", "--range", "1-20000")
        user.on_slurm()
        direct_s = wall_s(lambda: user.fallow("run", *tasks))
        far.add_slurm()
        ssh_s = wall_s(lambda: user.fallow("run", *tasks))
    print(f"  directly {20_000 / direct_s:.0f} a second; through ssh {20_000 / ssh_s:.0f}")


if __name__ == "__main__":
    os.environ["FALLOW_LOGIN_NODE"] = "no"
    main([faults, rate])
