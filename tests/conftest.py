import os
import signal
import sys
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from support import without_launch_variables

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and the processes of the Ctrl-C tests would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def clean_environment(tmp_path_factory):
    environ = without_launch_variables(tmp_path_factory.mktemp("home"))
    with mock.patch.dict(os.environ, environ, clear=True):
        yield


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "config" / "zentf-launch" / "table.toml"


@pytest.fixture(scope="session")
def plugin_python():
    from zentf_launch import probe

    if "avx2" not in probe().cpu.flags:
        pytest.skip("zentf needs an x86-64 CPU with AVX2")
    return os.environ.get("ZENTF_TEST_PLUGIN_PYTHON") or pytest.skip(
        "ZENTF_TEST_PLUGIN_PYTHON is not set; use scripts/test"
    )


@pytest.fixture(scope="session", params=["newest", "plugin"])
def target(request):
    """The options for each real environment. The plugin is forced, as the CPU may be Intel's."""
    if request.param == "newest":
        return ["--python", sys.executable]
    return ["--python", request.getfixturevalue("plugin_python"), "--backend", "zentf"]
