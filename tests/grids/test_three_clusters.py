import pytest

from support.far import Far
from support.gauntlet import CLUSTERS, run_the_gauntlet
from support.user import need_the_test_bed


@pytest.mark.slurm
@pytest.mark.oar
def test_every_task_has_one_result_though_a_cluster_is_down_and_the_driver_is_killed_twice(on_oar):
    need_the_test_bed()
    far = Far(on_oar.on_local(cores=2))
    try:
        done_by, _, _ = run_the_gauntlet(far, count=600, task_s=1, down_s=5)
    finally:
        far.clean_up()

    assert set(done_by) == set(CLUSTERS)
