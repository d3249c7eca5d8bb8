"""`--on CLUSTER:KEY=VALUE`, on two clusters that are both this machine."""

import pytest

from fallow.model.campaign import cluster_name, host_of, settings_of, with_settings

BOTH = ("--cluster", "local", "--cluster", "other")
# Holds each task until both clusters have started one.
MEET = "touch $TOP/$WHERE; until [ -e $TOP/here ] && [ -e $TOP/there ]; do sleep 0.05; done"


@pytest.fixture
def user(local):
    local.on_local(cores=1)
    local.fallow("cluster", "add", "other", "--kind", "local", "--set", "polite=false", "--set", "cores=3")
    return local


def test_each_cluster_has_its_own_command_folder_and_set_up(user):
    (user.folder / "campaign.toml").write_text(f"""
name = "c"
command = '{MEET}; echo plain {{}} $WHERE $(basename $PWD) $FALLOW_CORES'
range = "1-6"
stdout = "out/{{}}"
cluster = ["local", "other"]
env = {{ TOP = "{user.folder}", WHERE = "here" }}

[on.other]
command = '{MEET}; echo special {{}} $WHERE $(basename $PWD) $FALLOW_CORES'
folder = "made"
prologue = "mkdir made; echo ran >>$TOP/prologues"
setup = "export WHERE=there"
""")
    user.fallow("run", "campaign.toml", *BOTH, "--on", "other:cores=2")

    tasks = user.json("tasks", "c")
    assert {task["cluster"] for task in tasks} == {"local", "other"}
    for task in tasks:
        words = "plain {} here work 1" if task["cluster"] == "local" else "special {} there made 2"
        assert user.lines(f"out/{task['id']}") == [words.format(task["id"])]
    assert user.lines("prologues") == ["ran"]


def test_slots_and_time_hold_on_their_cluster(user):
    command = "mkdir lock || exit 9; sleep 0.1; rmdir lock; [ {} != 4 ] || sleep 60"
    limits = ("--on", "other:slots=1", "--on", "other:time=3s")
    user.fallow("run", command, "--range", "1-4", "--name", "c", "--cluster", "other", *limits, status=1)

    assert [task["outcome"] for task in user.json("tasks", "c")] == ["done", "done", "done", "timeout"]


def test_a_dry_run_shows_the_clusters_own_command(user):
    own = ("--cluster", "other", "--on", "other:command=./own {}")
    shown = user.fallow("run", "./plain {}", "--range", "1-1", *own, "--dry-run").stdout.decode()

    assert shown.startswith("./own 1\n")


def test_a_failed_prologue_fails_the_tasks_and_can_be_mended(user):
    arguments = ("--range", "1-2", "--name", "c", "--cluster", "other")
    user.fallow("run", "echo {}", *arguments, "--on", "other:prologue=exit 2", status=1)
    assert user.json("tasks", "c")[0]["cause"] == "the prologue failed with exit code 2"

    user.fallow("retry", "c", "--on", "other:prologue=true")
    assert user.json("wait", "c")["tasks"]["done"] == 2


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("other:foldr=x", "did you mean 'folder'"),
        ("third:folder=x", "does not run on 'third'"),
        ("folder=x", "CLUSTER:KEY=VALUE"),
        ("other:time=5", "time"),
        ("other:command=echo $(({}))", "no whole number"),
    ],
)
def test_bad_overrides_are_refused(user, flag, words):
    assert words in user.fallow("run", "echo {}", *BOTH, "--on", flag, stdin=b"a\n", status=2).said


def test_a_place_carries_a_campaigns_own_settings():
    settings = {"options": ["--mail-user=me@example.org", "--comment=a/b?"]}
    place = with_settings("big", settings)

    assert (cluster_name(place), host_of(place), settings_of(place)) == ("big", "", settings)
    assert "/" not in place
