"""CiGri's descriptions, run for real."""

import json

import pytest

from support.user import GATED, until


def describe(user, **keys):
    keys = {"name": "c", "clusters": {user.cluster: {}}, "exec_directory": str(user.folder), **keys}
    (user.folder / "c.json").write_text(json.dumps(keys, indent=2))
    return "--jdl", "c.json"


def at_home(user):
    user.env["HOME"] = str(user.folder)
    return user


def test_a_campaign_runs_between_its_prologue_and_its_epilogue(user):
    # Through a variable, since a batch job keeps the home folder of its account.
    keys = {
        "exec_file": 'echo "$CIGRI_CAMPAIGN_ID" >>../log; echo',
        "exec_directory": "$PLACE/run/{CAMPAIGN_ID}",
        "nb_jobs": 12,
        "prologue": ["set -e", "cd \\$PLACE", "mkdir run run/{CAMPAIGN_ID}", "echo before >>run/log"],
        "epilogue": ["cd $PLACE", "[[ -n {OAR_JOB_ID} ]] && echo after >>run/log"],
    }
    status = user.json("run", *describe(user, **keys), "--env", f"PLACE={user.folder}")
    assert (status["state"], status["tasks"]["total"], status["tasks"]["done"]) == ("done", 12, 12)
    assert user.lines("run/log") == ["before", *["1"] * 12, "after"]
    assert user.fallow("logs", "c").stdout.split() == [b"%d" % number for number in range(12)]
    assert len(user.json("tasks", "c")) == 12


def test_a_line_is_split_into_words_and_never_run(local):
    lines = ["a  b\tc", "q 'one word' \"\" x\\ y", "v $HOME `id` ; touch ran *", "it's {}", "-n"]
    local.fallow("run", *describe(local, exec_file="printf '<%s>'", params=lines))
    printed = [local.fallow("logs", "c", task).stdout.decode() for task in range(1, 6)]
    assert printed == ["<a><b><c>", "<q><one word><><x y>", "<v><$HOME><`id`><;><touch><ran><*>", "<it's><{}>", "<-n>"]
    assert not (local.folder / "ran").exists()


def test_the_home_folder_has_three_spellings_and_is_the_default_folder(local):
    (local.folder / "tasks.txt").write_bytes(b"\xef\xbb\xbf one 1 \r\n\r\ntwo 2\r\n")
    keys = {"exec_file": "echo {HOME} ~ \\$HOME $PWD", "exec_directory": None, "param_file": "{HOME}/tasks.txt"}
    at_home(local).fallow("run", *describe(local, **keys))
    homes = " ".join([str(local.folder)] * 4)
    assert local.fallow("logs", "c").stdout.decode().splitlines() == [f"{homes} one 1", f"{homes} two 2"]


def test_exit_codes_66_and_67_run_a_task_again(local):
    script = "f() { echo $1 >>order; [ -e seen$1 ] || { touch seen$1; return $2; }; }; f"
    keys = {"exec_file": script, "params": ["a 67", "b 66", "c 0", "d 3"], "max_jobs": "1"}
    local.fallow("run", *describe(local, **keys), status=1)
    assert local.attempts() == {1: 2, 2: 2, 3: 1, 4: 1}
    assert [task["id"] for task in local.json("tasks", "c", "--state", "failed")] == [4]
    assert local.lines("order")[-1] == "a"


@pytest.mark.parametrize("keys", [{"max_jobs": 1}, {"test_mode": "true"}, {"resources": "nodes=1"}])
def test_keys_that_allow_one_task_at_a_time(local, keys):
    local.fallow("run", *describe(local, exec_file="mkdir lock && sleep 0.1 && rmdir lock; exit #", nb_jobs=5, **keys))


def test_each_cluster_has_its_own_command_prologue_and_epilogue(local):
    local.fallow("cluster", "add", "other", "--kind", "local", "--set", "polite=false")
    gated = "; until [ -e local ] && [ -e other ]; do sleep 0.05; done; true"
    clusters = {
        name: {"exec_file": f"touch {name}{gated}", "epilogue": [f"echo {name} >>after"], "max_jobs": 1}
        for name in ("local", "other", "far")
    }
    arguments = describe(local, nb_jobs=4, clusters=clusters, prologue=["echo x >>before"])
    local.cluster = None
    done = at_home(local).fallow("run", *arguments)
    assert '"far" is a cluster that fallow does not know' in done.said
    assert (local.lines("before"), sorted(local.lines("after"))) == (["x", "x"], ["local", "other"])


def test_no_task_runs_after_a_failed_prologue(local):
    keys = {"exec_file": "touch ran", "nb_jobs": 2, "prologue": ["exit 2"], "epilogue": ["touch ran"]}
    done = at_home(local).fallow("run", *describe(local, **keys), status=1)
    assert b"the prologue failed with exit code 2" in done.stdout and not (local.folder / "ran").exists()


@pytest.mark.parametrize("script", ["prologue", "setup"])
def test_a_script_that_failed_runs_again_on_retry_even_in_the_same_runner(local, script):
    local.fallow("submit", GATED, "--range", "1-1", "--name", "keeps the runner")
    local.fallow("run", "echo {}", "--range", "1-3", "--name", "c", "--on", f"local:{script}=cat mended", status=1)
    (local.folder / "mended").touch()
    local.fallow("retry", "c")
    assert local.json("wait", "c")["tasks"]["done"] == 3


def test_a_failed_epilogue_fails_the_campaign_until_it_is_retried(local):
    keys = {"exec_file": "true", "nb_jobs": 2, "epilogue": ["cat ~/mended"]}
    status = at_home(local).json("run", *describe(local, **keys), status=1)
    assert (status["state"], status["tasks"]["done"]) == ("failed", 2)
    assert "the epilogue failed on local (exit code 1: cat:" in status["notices"][0]
    (local.folder / "mended").touch()
    local.fallow("retry", "c")
    assert local.json("wait", "c")["state"] == "done"
    assert local.attempts() == {1: 1, 2: 1}


def test_the_campaign_has_not_ended_while_its_epilogue_runs(local):
    keys = {"exec_file": "true", "nb_jobs": 1, "epilogue": ["touch began; until [ -e go ]; do sleep 0.05; done"]}
    at_home(local).fallow("submit", *describe(local, **keys))
    until((local.folder / "began").exists)
    status = until(lambda: (it := local.json("status", "c"))["tasks"]["done"] and it)
    assert status["state"] == "running" and "epilogue" in status["why"]
    assert status["tasks"] == {"total": 1, "done": 1, "failed": 0, "running": 0, "waiting": 0, "cancelled": 0}
    local.let_go()
    local.fallow("wait", "c")


def test_the_name_is_a_label_and_only_the_flag_resumes(local):
    arguments = describe(local, name="a/b", exec_file="echo $CIGRI_CAMPAIGN_ID >>ran; true", nb_jobs=1)
    assert [local.json("run", *arguments)["name"] for _ in range(2)] == ["a_b", "a_b-2"]
    arguments = describe(local, exec_file="echo $CIGRI_CAMPAIGN_ID >>ran; true", nb_jobs=2)
    assert local.json("run", *arguments, "--name", "a_b")["tasks"]["done"] == 2
    assert local.lines("ran") == ["1", "2", "1"]


def test_a_dry_run_names_each_key_without_effect_and_stores_nothing(local):
    keys = {"output_gathering_method": "scp", "waltime": "1:00", "properties": "a=1", "checkpointing_type": "None"}
    done = local.fallow("run", *describe(local, exec_file="./go", params=["a 'b c'"], **keys), "--dry-run")
    assert done.stdout.decode().splitlines()[0].endswith("./go a 'b c'")
    assert [line.split('"')[1] for line in done.said.splitlines() if "no effect" in line] == list(keys)[:3]
    assert 'is it "walltime"?' in done.said and not (local.home / "cigri").exists()


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"params": ["a 1", "a 2"]}, "the first word 'a' comes twice"),
        ({"nb_jobs": 10**12}, "c.json:8: nb_jobs"),
        ({"nb_jobs": 1, "resources": "nodes=2"}, "c.json:9: resources: 'nodes=2' asks for several nodes"),
        ({"param_file": "absent.txt"}, "absent.txt: cannot be read"),
    ],
)
def test_a_refused_description_stores_nothing(local, keys, message):
    assert message in local.fallow("submit", *describe(local, exec_file="true", **keys), status=2).said
    assert not list(local.home.glob("c*/*[0-9c]"))


def test_a_locale_that_cannot_spell_the_command_does_not_end_it(local):
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = local.fallow("run", *describe(local, exec_file="./é", nb_jobs=1), "--dry-run", env=ascii_only)
    assert done.stdout.splitlines()[0].endswith(b"./\\xe9 0")
