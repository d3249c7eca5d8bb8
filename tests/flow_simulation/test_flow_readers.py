"""WfFormat and DAX."""

import gzip
import json

import pytest

from fallow.api.flows.simulating import describe_workflow
from fallow.formats.flows.reading import read_workflow
from fallow.model.errors import InputError
from support.flow_graphs import instance

DAX = """<?xml version="1.0" encoding="UTF-8"?>
<adag xmlns="http://pegasus.isi.edu/schema/DAX" version="2.1">
  <job id="a" name="make" runtime="2.5">
    <uses file="given" link="input" size="9"/><uses file="f" link="output" size="100"/>
  </job>
  <job id="b" name="use" runtime="4" cores="2"><uses file="f" link="input" size="777"/></job>
  <child ref="b"><parent ref="a"/></child>
</adag>
"""
DAX_3 = """<adag version="3.6">
  <job id="a" name="make">
    <profile namespace="pegasus" key="runtime">2.5</profile>
    <uses name="given" link="input"/><uses name="f" link="output" size="100"/>
  </job>
  <job id="b" name="use">
    <profile namespace="pegasus" key="cores">2</profile><profile namespace="pegasus" key="runtime">4</profile>
    <uses name="f" link="input"/>
  </job>
</adag>
"""
DAX_36 = """<adag version="3.6">
  <executable name="make"><metadata key="size">2048</metadata><profile key="runtime">99</profile></executable>
  <job id="a" name="make">
    <metadata key="time">2.5</metadata><argument>-i <file name="given"/></argument><stdout name="f" link="output"/>
    <uses name="f" link="output"><metadata key="size">100</metadata></uses>
    <uses name="given" link="input"><metadata key="size">9</metadata></uses>
  </job>
  <job id="b" name="use">
    <metadata key="time">at dawn</metadata><stdin name="f"/>
    <profile namespace="pegasus" key="cores">2</profile><profile namespace="pegasus" key="runtime">4</profile>
  </job>
</adag>
"""
_FILES = [{"link": "input", "name": "given", "sizeInBytes": 9}, {"link": "output", "name": "f", "sizeInBytes": 100}]
_TASKS = [
    {"name": "a", "id": "ID1", "children": ["b"], "runtimeInSeconds": 2.5, "files": _FILES},
    {"name": "b", "runtimeInSeconds": 4, "cores": 2, "files": [{"link": "input", "name": "f", "sizeInBytes": 777}]},
]
WFFORMAT_14 = json.dumps({"schemaVersion": "1.4", "workflow": {"tasks": _TASKS}}, indent=1)
WFFORMAT_15 = """{"schemaVersion": "1.5", "workflow": {"specification": {"tasks": [
  {"id": "a", "name": "same", "parents": [], "inputFiles": ["given"], "outputFiles": ["f"]},
  {"id": "b", "name": "same", "parents": ["a"], "inputFiles": ["f"]}
], "files": [{"id": "f", "sizeInBytes": 100}]}, "execution": {"tasks": [
  {"id": "b", "runtimeInSeconds": 4, "coreCount": 2}, {"id": "a", "runtimeInSeconds": 2.5}
]}}}
"""


def read(tmp_path, content):
    path = tmp_path / "flow.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_workflow(path)


@pytest.mark.parametrize(
    "text", [DAX, DAX_3, DAX_36, WFFORMAT_14, WFFORMAT_15], ids=["dax2", "dax3", "dax3.6", "1.4", "1.5"]
)
@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: ("\n" + text).replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
    ],
)
def test_every_format_gives_the_same_graph_however_it_was_saved(tmp_path, text, saved):
    workflow = read(tmp_path, saved(text))

    assert [(task.name, task.time_s, task.cores) for task in workflow.tasks] == [("a", 2.5, 1), ("b", 4, 2)]
    assert workflow.parents == [[], [0]]
    assert [(file.name, file.size_bytes, file.readers) for file in workflow.files] == [("f", 100, [1])]
    assert list(workflow.initial_inputs) == ["given"]


def test_a_reader_gets_the_file_of_each_parent_that_writes_its_name(tmp_path):
    jobs = [
        f'<job id="{name}"><uses file="out" link="output" size="{size}"/></job>'
        for name, size in zip("abc", (1, 2, 4), strict=True)
    ]
    reader = (
        '<job id="r"><uses file="out" link="inout"/></job><child ref="r"><parent ref="a"/><parent ref="c"/></child>'
    )
    workflow = read(tmp_path, f"<adag>{''.join(jobs)}{reader}</adag>")

    assert [workflow.files[file].size_bytes for file in workflow.reads[3]] == [1, 4]


@pytest.mark.parametrize(
    ("text", "old", "new", "line", "message"),
    [
        (DAX, "</adag>", '<child ref="a"><parent ref="b"/></child></adag>', 3, "cycle: a -> b -> a"),
        (DAX, '<parent ref="a"', '<parent ref="z"', 7, "unknown job 'z'"),
        (DAX, "</adag>", '<job id="a"/></adag>', 8, "duplicate task name 'a' (the first is on line 3)"),
        (DAX, '"4"', '"-4"', 6, "runtime is '-4'"),
        (DAX, '"100"', '"nan"', 4, "size is 'nan'"),
        (DAX, "</adag>", "", 9, "not valid XML"),
        (DAX, "<adag ", '<!DOCTYPE adag [<!ENTITY e "x">]><adag ', 2, "XML entity"),
        (DAX, "adag", "platform", 2, "starts with <platform>"),
        (WFFORMAT_15, '"parents": []', '"parents": ["b"]', 2, "cycle: a -> b -> a"),
        (WFFORMAT_15, '["a"]', '["aa"]', 3, "unknown task 'aa'; did you mean 'a'?"),
        (WFFORMAT_15, '"id": "b", "name"', '"id": "a", "name"', 3, "duplicate task name 'a'"),
        (WFFORMAT_15, ": 4,", ': "long",', 5, "\"runtimeInSeconds\" of 'b' is 'long'"),
        (WFFORMAT_15, ": 100", ": -1", 4, "\"sizeInBytes\" of 'f' is -1"),
        (WFFORMAT_15, '["a"]', '"a"', 3, "not a list of names"),
        (WFFORMAT_15, '"1.5"', '"2.0"', 1, "WfFormat 2.0 is not supported"),
        (WFFORMAT_15, "2.5}", "2.5},,", 5, "not valid JSON"),
        (WFFORMAT_15, '"workflow"', '"jobs"', 1, 'no "workflow"'),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, old, new, line, message):
    with pytest.raises(InputError) as caught:
        read(tmp_path, text.replace(old, new))

    assert message in str(caught.value)
    assert caught.value.line == line


@pytest.mark.parametrize(
    ("name", "tasks", "edges", "work_s", "critical_path_s"),
    [
        ("montage-chameleon-2mass-05d-001.json.gz", 1738, 4698, 8695, 102),
        ("cycles-chameleon-1l-1c-9p-001.json", 67, 97, 863, 163),
        ("Montage_100.xml", 100, 233, 1079, 71),
        ("Sipht_100.xml", 97, 109, 17380, 4475),
    ],
)
def test_real_instances(name, tasks, edges, work_s, critical_path_s):
    facts = describe_workflow(read_workflow(instance(name)))

    assert [round(facts[key]) for key in ("tasks", "edges", "work_s", "critical_path_s")] == [
        tasks,
        edges,
        work_s,
        critical_path_s,
    ]
