import threading

import pytest

import fallow
from fallow import CampaignOptions


@pytest.fixture(autouse=True)
def in_this_process(local, monkeypatch):
    for name in ("FALLOW_HOME", "FALLOW_SITE", "FALLOW_TEST_OWNER"):
        monkeypatch.setenv(name, local.env[name])
    monkeypatch.chdir(local.folder)


def test_every_public_name_exists():
    assert all(getattr(fallow, name) is not None for name in fallow.__all__)


def test_run_and_read_the_results_from_another_thread():
    options = CampaignOptions(command="echo $(({a} * {b}))", product={"a": [2, 3], "b": [5]}, name="c", cluster="local")
    seen = []
    thread = threading.Thread(target=fallow.run, args=(options,), kwargs={"on_progress": seen.append})
    thread.start()
    thread.join()
    assert seen[-1].state == "done"
    assert [(row["parameters"], row["output"]) for row in fallow.results("c")] == [
        ({"a": "2", "b": "5"}, "10"),
        ({"a": "3", "b": "5"}, "15"),
    ]
    assert b"".join(fallow.logs("c", 2)) == b"15\n"


def test_submit_retry_with_changes_and_remove():
    fallow.submit(CampaignOptions(command='[ "$READY" ] || exit {}', values=[7], name="c", cluster="local"))
    assert fallow.wait("c").tasks.failed == 1
    assert [task.exit_code for task in fallow.tasks("c", "failed")] == [7]
    with pytest.raises(fallow.InputError, match="unknown option 'command'"):
        fallow.retry("c", command="true")
    fallow.retry("c", env={"READY": "1"}, time="1m")
    assert fallow.wait("c").state == "done"
    fallow.remove("c")
    assert fallow.statuses() == []


def test_a_cluster_in_use_cannot_be_removed():
    fallow.add_cluster("mine", "local", {"cores": 1, "polite": False})
    fallow.submit(CampaignOptions(command="sleep {}", values=[100], name="c", cluster="mine"))
    with pytest.raises(fallow.InputError, match="uses the cluster"):
        fallow.remove_cluster("mine")
    fallow.cancel("c")
    fallow.remove_cluster("mine")
    assert list(fallow.list_clusters()) == ["local"]


def test_one_campaign_ends_while_another_goes_on(local):
    fallow.submit(CampaignOptions(command="sleep {}", values=[100], name="slow", cluster="local"))
    assert fallow.run(CampaignOptions(command="echo {}", range="1-20", cluster="local")).state == "done"
    slow = fallow.status("slow")
    assert slow.tasks.running == 1 and slow.driver is not None
