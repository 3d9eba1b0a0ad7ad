"""The target interpreter's TensorFlow, Keras and zentf, read as text and never imported."""

import os
import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

from ..shared.engine_table import choosable
from .libraries import contains, find_library, is_elf

_TENSORFLOWS = (
    "tensorflow_cpu", "tensorflow", "tf_nightly_cpu", "tf_nightly", "intel_tensorflow",
    "tensorflow_cpu_aws", "tensorflow_aarch64", "tensorflow_macos", "tensorflow_rocm",
)  # fmt: skip


def release(version: str | None) -> tuple[int, ...]:
    found = re.match(r"v?(\d+(\.\d+)*)", version or "")
    return tuple(map(int, found[1].split("."))) if found else ()


class Plugin(NamedTuple):
    """An installed zentf."""

    version: str
    distributions: tuple[str, ...] = ("zentf",)
    built_for: str | None = None
    caches_can_be_off: bool = True
    # "library" or "libgomp", if loading it is bound to fail.
    missing: str | None = None


class Stack(NamedTuple):
    """The versions that are installed for one interpreter."""

    python: str
    tensorflow: str | None = None
    tensorflow_distribution: str = "tensorflow-cpu"
    keras: str | None = None
    numpy: str | None = None
    openvino: str | None = None
    plugin: Plugin | None = None
    library_folders: tuple[str, ...] = ()
    # The engines' packages that are installed.
    packages: tuple[str, ...] = ()
    ml_dtypes: str | None = None

    def engines(self) -> list[str]:
        """The names that `--engine` can take here, besides auto and tensorflow."""
        present = {None, *self.packages, *(name for name, has in self.versions().items() if has)}
        return [row.name for row in choosable() if row.package in present]

    def versions(self) -> dict[str, str | None]:
        names = ("python", "tensorflow", "keras", "numpy", "openvino")
        zentf = self.plugin.version if self.plugin else None
        return {name: getattr(self, name) for name in names} | {"zentf": zentf}


def _read(*parts: str) -> str:
    try:
        with open(os.path.join(*parts), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _venv_path(prefix: str) -> list[str]:
    config = _read(prefix, "pyvenv.cfg")
    version = re.search(r"^version(?:_info)?\s*=\s*(\d+\.\d+)", config, re.MULTILINE)
    if not version or re.search(r"include-system-site-packages\s*=\s*true", config):
        return []
    site = os.path.join(prefix, "lib", f"python{version[1]}", "site-packages")
    files = sorted(name for name in _entries(site) if name.endswith(".pth"))
    lines = (line for name in files for line in _read(site, name).splitlines())
    added = [line for line in lines if line and not line.startswith(("#", "import"))]
    return [site, *(os.path.join(site, line) for line in added)] if os.path.isdir(site) else []


def _asked_path(python: str, environ: Mapping[str, str]) -> list[str]:
    """For a shim or a system interpreter, whose layout only it knows."""
    import subprocess

    code = "import sys; sys.stdout.write('\\0'.join(sys.path))"
    try:
        done = subprocess.run(
            [python, "-c", code],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environ,
            timeout=20,
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return os.fsdecode(done.stdout).split("\0")[1:]


def _search_path(python: str, prefix: str, environ: Mapping[str, str]) -> list[str]:
    own = sys.path[1:] if python == sys.executable else []
    site = own or _venv_path(prefix) or _asked_path(python, environ)
    return [*filter(None, environ.get("PYTHONPATH", "").split(os.pathsep)), *site]


def _plugin(installed: Mapping[str, tuple[str, str]], folders: tuple[str, ...]) -> Plugin | None:
    names = [name for name in ("zentf", "zentf_weekly") if name in installed]
    if not names:
        return None
    version, site = installed[names[0]]
    build = dict(re.findall(r'__(\w+)__ = "(.*)"', _read(site, "zentf", "_build_info.py")))
    library = os.path.join(site, "tensorflow-plugins", "libamdcpu_plugin.so")
    zendnn = build.get("zendnn_version", "")
    if release(version) >= (4,):
        # zentf's numbering went backwards: 2.21 follows 5.2.1.
        cache_switch = False
    elif zendnn.startswith("v"):
        cache_switch = release(zendnn) >= (5, 2, 2)
    else:
        # Weekly builds give a commit, not a version.
        cache_switch = contains(library, b"ZENDNNL_CONV_WEIGHT_CACHE")
    missing = None
    if not is_elf(library):
        missing = "library"
    elif not find_library(["libgomp.so.1"], folders):
        missing = "libgomp"
    built_for = build.get("tf_version") if release(build.get("tf_version")) else None
    distributions = tuple(name.replace("_", "-") for name in names)
    return Plugin(version, distributions, built_for, cache_switch, missing)


def inspect(python: str, environ: Mapping[str, str]) -> Stack:
    prefix = os.path.dirname(os.path.dirname(python))
    installed: dict[str, tuple[str, str]] = {}
    for folder in _search_path(python, prefix, environ):
        for entry in _entries(folder):
            if entry.endswith((".dist-info", ".egg-info")):
                name, _, version = entry.rpartition(".")[0].partition("-")
                installed.setdefault(name.lower(), (version.partition("-")[0], folder))

    def version_of(name: str) -> str | None:
        return installed[name][0] if name in installed else None

    tensorflow = next((name for name in _TENSORFLOWS if name in installed), _TENSORFLOWS[0])
    folders = (*environ.get("LD_LIBRARY_PATH", "").split(":"), os.path.join(prefix, "lib"))
    return Stack(
        python,
        version_of(tensorflow),
        tensorflow.replace("_", "-"),
        version_of("keras"),
        version_of("numpy"),
        version_of("openvino"),
        _plugin(installed, folders),
        folders,
        tuple(row.package for row in choosable() if row.package and row.package in installed),
        version_of("ml_dtypes"),
    )
