"""Requests made up from the OpenAPI description get no server error, and answers that fit it."""

import os
import subprocess
import sys

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Most made-up names would get no further than a 404.
CONFIG = """
[dictionaries]
campaigns = { values = ["c"] }
numbers = { values = [1, 2] }
jobs = { values = [1000000001, 1000000002] }

[parameters]
"path.name" = { dictionary = "campaigns", probability = 0.8 }
"path.task" = { dictionary = "numbers", probability = 0.8 }
"path.campaign" = { dictionary = "numbers", probability = 0.8 }
"path.job" = { dictionary = "jobs", probability = 0.8 }
# A made-up folder might exist, and would be written in.
"body.protect" = ""

[[operations]]
include-tag = "clusters"
parameters = { "path.name" = "local" }

[[operations]]
include-name = "DELETE /api/campaigns/{name}"
parameters = { "path.name" = "doomed" }
"""


def test_schemathesis_finds_nothing(server):
    user = server.user
    (user.folder / "c.json").write_text(
        '{"name": "c", "nb_jobs": 3, "clusters": {"local": {"exec_file": "test 1 !="}}}'
    )
    user.fallow("run", "--jdl", "c.json", status=1)
    user.fallow("run", "true", "--range", "1-1", "--name", "doomed")
    # Made-up commands are accepted, and must never run.
    user.site.write_text("[limits]\nmax_running_tasks = 0\n")
    # A driver that stays, so that each request need not start one.
    user.fallow("submit", "touch ran", "--range", "1-1", "--name", "waits")
    (user.folder / "schemathesis.toml").write_text(f'headers = {{ Authorization = "Bearer {server.token}" }}\n{CONFIG}')

    done = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--checks", CHECKS),
            *(
                "--phases",
                "examples,fuzzing",
                "--max-examples",
                os.environ.get("FALLOW_TEST_EXAMPLES", "6"),
                "--seed",
                "1",
                "--no-color",
            ),
            *("--generation-database", "none", "--suppress-health-check", "all", "--request-timeout", "60"),
        ],
        cwd=user.folder,
        env=user.env | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )

    print(done.stdout, done.stderr)
    assert done.returncode == 0
    operations = sum(map(len, server.get("/openapi.json")["paths"].values()))
    assert f"Tested: {operations}\n" in done.stdout
    assert not (user.folder / "ran").exists()
