import pytest

from support.user import User, until

TABLE = "word,code\n" + "".join(f"w{n},{3 * (n % 100 == 7)}\n" for n in range(1, 301)) + '"<b>É ""x""</b>",0\n'
SCENARIO = """
[platform]
nodes = 8
[generator]
jobs = 20
interarrival = "exponential(10m)"
cores = "uniform(1, 4)"
run_time = "uniform(10m, 30m)"
[[campaign]]
name = "sweep"
tasks = "endless"
duration = "10m"
"""


@pytest.fixture(scope="package")
def finished(tmp_path_factory):
    """A server on two simulations, and on a campaign `c` in which tasks 7, 107 and 207 of 301 have failed."""
    from support.serving import Server

    user = User(tmp_path_factory.mktemp("finished")).on_local()
    (user.folder / "table.csv").write_text(TABLE)
    (user.folder / "site.toml").write_text(SCENARIO)
    command = "echo {word}; echo no luck with {word} >&2; exit {code}"
    user.fallow("run", command, "--table", "table.csv", "--name", "c", status=1, env={"SECRET": "hush-hush"})
    for controller in ("auto", "fill"):
        user.fallow("simulate", "site.toml", "--set", f"harvest.controller={controller}", "--out", f"runs/{controller}")
    until(lambda: not user.processes())
    server = Server(user)
    yield server
    server.stop()
    user.clean_up()


@pytest.fixture
def server(local):
    from support.serving import Server

    server = Server(local)
    yield server
    if server.process.returncode is None:
        server.stop()
