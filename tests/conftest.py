import os
import signal

import pytest
from hypothesis import settings

from support import oar
from support.user import User, need_the_test_bed

_NEVER_SKIPPED_IN_CI = ("slurm", "oar", "ssh", "browser", "old_python", "slow_disk")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The OAR test bed answers everywhere on its machine, which would make that a login node for every test.
os.environ["FALLOW_LOGIN_NODE"] = "no"

# Tests run side by side, and numpy's idle threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Under nohup or in a script's background these are ignored, which the commands under test would inherit.
for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, signal.SIG_DFL)):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, handler)

# Each of several test processes has a Slurm of its own.
if "FALLOW_TEST_BEDS" in os.environ and "PYTEST_XDIST_WORKER" in os.environ:
    bed = os.environ["FALLOW_TEST_BEDS"] + os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw")
    os.environ.update(SLURM_TESTBED_DIR=bed, SLURM_CONF=f"{bed}/slurm.conf")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty state folder, and no site file."""
    monkeypatch.setenv("FALLOW_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FALLOW_SITE", str(tmp_path / "home" / "site.toml"))
    return tmp_path / "home"


def _last_lines(path):
    return "\n".join(line[:200] for line in path.read_text(errors="replace").splitlines()[-25:])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, a test of a real engine may not be skipped. A failure comes with the logs, which are soon gone."""
    report = yield
    if report.failed and (user := getattr(item, "funcargs", {}).get("newcomer")):
        report.sections += [(str(path), _last_lines(path)) for path in user.logs() if os.access(path, os.R_OK)]
    if report.skipped and os.environ.get("CI") and any(map(item.get_closest_marker, _NEVER_SKIPPED_IN_CI)):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[2]}"
    return report


@pytest.fixture
def newcomer(tmp_path):
    """A user who has set nothing up."""
    user = User(tmp_path)
    yield user
    user.clean_up()


@pytest.fixture
def local(newcomer):
    return newcomer.on_local()


@pytest.fixture
def on_slurm(newcomer):
    need_the_test_bed()
    return newcomer.on_slurm()


def _on_oar(user, *, takes_all):
    with oar.nodes_taken(takes_all=takes_all) as user.oar_nodes:
        yield user.on_oar()
        user.clean_up()


@pytest.fixture
def on_oar(newcomer):
    """With one node of the OAR test bed, `oar_nodes[0]`, while other tests use the others."""
    yield from _on_oar(newcomer, takes_all=False)


@pytest.fixture
def on_all_of_oar(newcomer):
    yield from _on_oar(newcomer, takes_all=True)


_BATCH = [pytest.param("on_slurm", marks=pytest.mark.slurm), pytest.param("on_oar", marks=pytest.mark.oar)]


@pytest.fixture(params=_BATCH)
def batch_user(request):
    """A user on each real batch scheduler in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["local", *_BATCH])
def user(request):
    """A user on each real engine in turn."""
    return request.getfixturevalue(request.param)
