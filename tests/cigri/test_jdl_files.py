"""The reader of CiGri's descriptions."""

import json
import subprocess

import pytest

from fallow.formats.jdl import Jdl, Resources, parse_resources, with_macros
from fallow.model.errors import InputError
from simulation.support import shared_file

PLAIN = {"name": "n", "exec_file": "./é", "params": ["a 1", "b 2"], "clusters": {"big": {"walltime": "00:5:00"}}}


def read(tmp_path, data):
    (tmp_path / "c.json").write_bytes(data if isinstance(data, bytes) else json.dumps(data, indent=1).encode())
    jdl = Jdl.from_file(tmp_path / "c.json", pytest.fail)
    return [jdl.cluster(name) for name in jdl.cluster_names], [line for _, line in jdl.lines()[0]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_escapes_and_letter_case_are_read_as_cigri_reads_them(tmp_path, encoding):
    text = r"""// A campaign
    {"NAME": "n", /* a "quoted
       remark" */ "Exec_File": "./\é", "params": ["a 1", "b 2"], // "nb_jobs": 3
     "clusters": {"big": {"walltime": "00:5:00"}}}"""
    assert read(tmp_path, text.replace("\n", "\r\n").encode(encoding)) == read(tmp_path, PLAIN)


def test_what_looks_like_a_comment_in_a_string_is_kept(tmp_path):
    line = 'a http://b /* c */ \\" //'
    assert read(tmp_path, PLAIN | {"params": [line]})[1] == [line]


def test_a_cluster_overrides_the_top_except_with_a_json_false(tmp_path):
    clusters = {"a": {}, "b": {"test_mode": False, "walltime": 300}, "c": {"test_mode": "false", "walltime": "1:30"}}
    found, _ = read(tmp_path, PLAIN | {"test_mode": "true", "clusters": clusters})
    assert [(it.test_mode, it.walltime) for it in found] == [(True, 3600), (True, 300 * 3600), (False, 5400)]


@pytest.mark.parametrize(
    "text, resources",
    [
        ("/resource_id=1", Resources(1)),
        ("/nodes=1/core=4", Resources(4)),
        ("nodes=1", Resources(None)),
        ("host=1/cpu=1/core=ALL", None),
        ("nodes=1/gpu=2", Resources(1, 2)),
        ("gpu=2/core=4", Resources(8, 2)),
        ("cpu=1", None),
        ("nodes=2/core=1", None),
        ("{mem>4}/core=1", None),
    ],
)
def test_resources(text, resources):
    if resources is None:
        with pytest.raises(InputError):
            parse_resources(text)
    else:
        assert parse_resources(text) == resources


def test_macros_expand_to_one_word_in_any_quotes_and_leave_the_shells_own_variables_alone():
    words = """{HOME} '~/a' "{HOME}" "\\$HOME" '{CAMPAIGN_ID}' '{OAR_JOB_ID}' "${CAMPAIGN_ID}" \\$1"""
    command = ["/bin/sh", "-c", with_macros(f"printf '<%s>' {words}", 7)]
    done = subprocess.run(command, env={"HOME": "/a b", "OAR_JOB_ID": "9"}, capture_output=True, text=True)
    assert done.stdout == "</a b></a b/a></a b></a b><7><9><><$1>"
    assert not subprocess.run(command, env={}, capture_output=True).stdout


@pytest.mark.parametrize(
    "data, message",
    [
        (b'{\n/* a\nb */ "name": "n",\n}', r"c.json:[34]: not valid JSON"),
        (b"[" * 100_000, "nested more than 100 deep"),
        (b'{\n"name": "\xe9"}', "c.json:2: the line is not UTF-8"),
        ([], "is not an object"),
        (PLAIN | {"clusters": {}}, "no cluster is named"),
        (PLAIN | {"exec_file": None}, "no \"exec_file\" for 'big'"),
        (PLAIN | {"params": None}, "there are no tasks"),
        (PLAIN | {"params": [["a"]]}, "c.json:4: params"),
        (PLAIN | {"jobs_type": "desktop_computing"}, "not supported"),
        (PLAIN | {"walltime": "1:00", "clusters": {"a": {"walltime": "ten"}}}, "c.json:10: walltime: 'ten'"),
    ],
)
def test_bad_descriptions(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, data)


@pytest.mark.parametrize(
    "name, cluster, field, value",
    [
        ("minimal", "my.last_cluster.fr", "exec_file", "$HOME/path/script"),
        ("output-gathering", "tchernobyl", "resources", "nodes=1"),
        ("povray-macros", "luke", "properties", "host != 'luke20'"),
        ("povray-readme", "gofree", "exec_directory", "$HOME/povray"),
        ("two-clusters-params", "fukushima", "max_jobs", 3),
    ],
)
def test_cigris_own_samples(name, cluster, field, value):
    jdl = Jdl.from_file(shared_file(f"jdl/{name}.json"), lambda _: None)
    assert getattr({it: jdl.cluster(it) for it in jdl.cluster_names}[cluster], field) == value
