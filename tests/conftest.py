import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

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

_LAUNCH_VARIABLES = (
    "TF_",
    "OMP_",
    "KMP_",
    "ZENDNN",
    "ZENTF_RUN_",
    "ZENTF_LAUNCH_",
    "SLURM_",
    "ONEDNN_",
    "GLIBC_TUNABLES",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
)


@pytest.fixture(autouse=True, scope="session")
def clean_environment(tmp_path_factory):
    """Neither the developer's variables nor their tuned table reach a test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(_LAUNCH_VARIABLES)]:
            patch.delenv(name)
        for name in (
            "XDG_CONFIG_HOME",
            "XDG_CONFIG_DIRS",
            "XDG_STATE_HOME",
            "XDG_CACHE_HOME",
            "KERAS_HOME",
        ):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        # What one test's programs learned must not steer another's.
        patch.setenv("ZENTF_RUN_CACHE", "off")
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
