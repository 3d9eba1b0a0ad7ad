import json
import sys

import pytest
from support import AVX512, INTEL, NEWEST, WITH_PLUGIN, ZEN3, ZEN4, machine, plan_for, write_tree

from zentf_launch import LaunchError
from zentf_launch.planning import faults, hook
from zentf_launch.planning.hook import VARIABLE
from zentf_launch.planning.stack import Plugin, inspect
from zentf_launch.runtime.config import Config

ALDER_LAKE = INTEL._replace(flags=ZEN3.flags | {"avx_vnni"})
SKYLAKE = INTEL._replace(flags=frozenset(AVX512.split()))


def env(**options):
    return plan_for(**options).instances[0].env


@pytest.mark.parametrize(
    ("cpu", "stack", "backend"),
    [
        (ZEN3, WITH_PLUGIN, "zentf"),
        (INTEL, WITH_PLUGIN, "onednn"),
        (ZEN3, NEWEST, "eigen"),
        (ZEN4, NEWEST, "onednn"),
        (ALDER_LAKE, WITH_PLUGIN, "onednn"),
        # oneDNN would fall to its reference convolution.
        (ALDER_LAKE, NEWEST, "eigen"),
        (ZEN4._replace(isa_cap="avx2"), NEWEST, "eigen"),
    ],
)
def test_auto_backend(cpu, stack, backend):
    plan = plan_for(machine(cpu), stack)
    found = plan.instances[0].env
    assert (plan.backend, plan.warnings) == (backend, ())
    # The hook turns the plugin on, so that a child without the hook does not inherit it.
    assert found.get("TF_ENABLE_ZENDNN_OPTS") == (None if backend == "zentf" else "0")
    assert found["TF_ENABLE_ONEDNN_OPTS"] == str(int(backend == "onednn"))
    assert all(plan.reasons[name] for name in found)


def test_zentf_settings():
    found = env(stack=WITH_PLUGIN)
    wanted = {
        "ZENDNNL_MATMUL_WEIGHT_CACHE": "0",
        "ZENDNNL_CONV_WEIGHT_CACHE": "0",
        "USE_ZENDNN_MATMUL_DIRECT": "1",
        "OMP_NUM_THREADS": "4",
        "OMP_WAIT_POLICY": "ACTIVE",
    }
    assert found.items() >= wanted.items()
    assert not {"KMP_AFFINITY", "KMP_TPAUSE", "KMP_PLAIN_BARRIER_PATTERN"} & found.keys()
    assert (
        env(on=machine(quota=2), stack=WITH_PLUGIN).items()
        >= {"OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0"}.items()
    )
    assert "ZENDNNL_MATMUL_ALGO" not in env(stack=WITH_PLUGIN, algo="none")


def test_a_newer_openmp_gets_amds_barriers(tmp_path):
    (library := tmp_path / "libomp.so").write_bytes(b"\x7fELF KMP_TPAUSE")
    found = env(stack=WITH_PLUGIN, omp_runtime=str(library))
    assert (found["LD_PRELOAD"], found["KMP_PLAIN_BARRIER_PATTERN"]) == (str(library), "dist,dist")


@pytest.mark.parametrize(
    ("changes", "mend"),
    [
        ({"tensorflow": "2.22.0"}, "pip install 'tensorflow-cpu==2.21.*'"),
        ({"plugin": Plugin("2.21.0.0", missing="libgomp")}, "apt-get install libgomp1"),
        ({"plugin": Plugin("2.21.0.0", ("zentf", "zentf-weekly"))}, "pip uninstall zentf-weekly"),
    ],
)
def test_an_unusable_plugin(changes, mend):
    stack = WITH_PLUGIN._replace(**changes)
    plan = plan_for(stack=stack)
    assert plan.backend == "eigen"
    assert mend in plan.warnings[0]
    with pytest.raises(LaunchError, match="--backend zentf"):
        plan_for(stack=stack, backend="zentf")


def test_the_keras_numpy_clash():
    assert (
        "pip install 'keras<3.16'"
        in plan_for(stack=WITH_PLUGIN._replace(keras="3.16.0")).warnings[0]
    )


@pytest.mark.parametrize(("zentf", "tensorflow"), [("5.1.0", "2.19.0"), ("5.2.1", "2.21.0")])
def test_old_releases_are_refused(tmp_path, zentf, tensorflow):
    site = "lib/python3.11/site-packages"
    files = {
        "pyvenv.cfg": "version = 3.11.0",
        f"{site}/zentf-{zentf}.dist-info/METADATA": "",
        f"{site}/tensorflow-{tensorflow}.dist-info/METADATA": "",
    }
    stack = inspect(str(write_tree(tmp_path, files) / "bin/python"), {})
    stack = stack._replace(plugin=stack.plugin._replace(missing=None))
    refusal = "cannot turn its weight caches off.*install.*zentf==2.21.0.0"
    plan = plan_for(stack=stack, environ={"TF_ENABLE_ZENDNN_OPTS": "1"})
    assert (plan.backend, plan.instances[0].env["TF_ENABLE_ZENDNN_OPTS"]) == ("eigen", "0")
    assert "cannot turn its weight caches off" in plan_for(stack=stack).warnings[0]
    with pytest.raises(LaunchError, match=refusal):
        plan_for(stack=stack, backend="zentf")


def test_the_runtime_knows_every_setting_that_the_launcher_writes():
    planned = json.loads(plan_for().instances[0].env[hook.VARIABLE])
    assert Config.from_environment({hook.VARIABLE: json.dumps(planned | hook.IDLE)}).idle


def test_the_real_stacks_are_read(plugin_python):
    assert inspect(sys.executable, {}).plugin is None
    assert inspect(plugin_python, {}).plugin == Plugin("2.21.0.0", built_for="2.21.0")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OMP_NUM_THREADS", "128"),
        ("TF_NUM_INTRAOP_THREADS", "many"),
        ("ZENDNNL_CONV_WEIGHT_CACHE", "1"),
        ("ZENDNNL_MATMUL_ALGO", "onednn"),
    ],
)
def test_a_harmful_variable_is_kept_with_a_warning(name, value):
    plan = plan_for(stack=WITH_PLUGIN, environ={name: value})
    assert plan.instances[0].env[name] == value
    assert plan.warnings[0].startswith(f"{name}={value}")
    assert env(stack=WITH_PLUGIN, environ={name: value}, override_env=True)[name] != value


def test_a_flag_beats_a_variable():
    environ = {"TF_NUM_INTRAOP_THREADS": "3", "TF_ENABLE_ONEDNN_OPTS": "1"}
    found = env(environ=environ, threads=2, backend="eigen")
    assert (found["TF_NUM_INTRAOP_THREADS"], found["TF_ENABLE_ONEDNN_OPTS"]) == ("2", "0")
    assert "500 times slower" in plan_for(environ=environ).warnings[0]


@pytest.mark.parametrize(
    ("cpu", "stack", "options", "route"),
    [
        (ZEN4, WITH_PLUGIN, {"precision": "amp"}, "auto"),
        (ZEN4, WITH_PLUGIN, {"environ": {"TF_ZENDNN_PLUGIN_BF16": "TRUE"}}, "auto"),
        (ZEN4, NEWEST, {"precision": "auto"}, "auto"),
        (ZEN4, NEWEST, {"precision": "amp", "backend": "eigen"}, "auto"),
        (ZEN3, WITH_PLUGIN, {"force_amp": True}, "force"),
        (ZEN4, WITH_PLUGIN, {"precision": "bf16"}, None),
        (ZEN3, NEWEST, {"precision": "auto"}, None),
    ],
)
def test_the_hook_makes_amp(cpu, stack, options, route):
    plan = plan_for(machine(cpu), stack, **options)
    assert json.loads(plan.instances[0].env[VARIABLE])["amp"] == route
    assert plan.instances[0].env.get("TF_ZENDNN_PLUGIN_BF16", "0") == "0"
    assert (plan.precision == "amp", plan.warnings) == (route is not None, ())


def test_amp_stays_fp32_without_native_bf16():
    plan = plan_for(machine(SKYLAKE), WITH_PLUGIN, {"TF_ZENDNN_PLUGIN_BF16": "1"}, backend="zentf")
    assert (plan.precision, plan.instances[0].env["TF_ZENDNN_PLUGIN_BF16"]) == ("fp32", "0")
    assert ["no native bf16" in warning for warning in plan.warnings] == [True]


def test_amp_allows_two_algorithms():
    plan = plan_for(machine(ZEN4), WITH_PLUGIN, {"ZENDNNL_MATMUL_ALGO": "1"}, precision="amp")
    assert plan.instances[0].env["ZENDNNL_MATMUL_ALGO"] == "4"
    assert "not allowed with AMP" in plan.warnings[0]
    with pytest.raises(LaunchError, match="4 or 5"):
        plan_for(machine(ZEN4), WITH_PLUGIN, precision="amp", algo="1")


def test_a_nested_launch_plans_afresh():
    theirs = {
        "PYTHONPATH": "/theirs",
        "OMP_DYNAMIC": "TRUE",
        "GLIBC_TUNABLES": "glibc.malloc.top_pad=1",
    }
    inherited = (
        plan_for(machine(ZEN4), WITH_PLUGIN, theirs, precision="amp")
        .instances[0]
        .environment(theirs)
    )
    assert "top_pad=1:" in inherited["GLIBC_TUNABLES"]
    smaller = machine(cpus=(0,))
    assert plan_for(smaller, environ=inherited).instances[0].environment(inherited) == plan_for(
        smaller, environ=theirs
    ).instances[0].environment(theirs)


def test_vendor_settings_are_amds_and_warn():
    plan = plan_for(stack=WITH_PLUGIN, environ={"OMP_NUM_THREADS": "2"}, vendor_settings=True)
    found = plan.instances[0].env
    assert (found["OMP_NUM_THREADS"], found["ZENDNNL_MATMUL_ALGO"], len(found)) == ("128", "1", 14)
    assert "wrong answers" in plan.warnings[0]


def test_the_release_of_ml_dtypes_that_loads_slowly_is_named():
    found = [faults.slow_import(NEWEST._replace(ml_dtypes=x)) for x in ("0.6.0", "0.7.0")]
    assert found[0] is None and "ml_dtypes!=0.7.0" in found[1]
