import uuid
from pathlib import Path

import pytest

from support.far import Far
from support.gauntlet import CLUSTERS, run_the_gauntlet
from support.user import need_the_test_bed


@pytest.mark.slurm
@pytest.mark.oar
def test_every_task_has_one_result_though_a_cluster_is_down_and_the_driver_is_killed_twice(on_oar):
    need_the_test_bed()
    far = Far(on_oar.on_local(cores=2))
    # Tasks are slow until the faults are over, so that the campaign cannot end before them. Both users see /tmp.
    hurry = Path(f"/tmp/fallow-test-hurry-{uuid.uuid4()}")
    work = f"[ -e {hurry} ] || sleep 2"
    slots = ("--on", "remote:slots=2", "--on", "old:slots=2")
    try:
        done_by, _, _ = run_the_gauntlet(far, 400, 0, *slots, work=work, after_the_faults=hurry.touch)
    finally:
        hurry.unlink(missing_ok=True)
        far.clean_up()

    assert set(done_by) == set(CLUSTERS)
