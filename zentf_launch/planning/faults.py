"""Known faults in the installed software, each with the command that mends it."""

from ..machine import Machine
from .stack import Stack, release

# zentf 2.21.0.0 has no variable that turns off any of its fusions.
OF_THE_PLUGIN_ALONE = (
    "a program that does not load the hook gets zentf's own faults: wrong answers from a "
    "convolution followed by LeakyRelu, and failures with Tanh or ELU after a convolution, "
    "broadcasting matmuls, grouped convolutions and Conv3D; check such a model against "
    "--backend onednn"
)


def pip(stack: Stack, *words: str) -> str:
    import shlex

    return shlex.join([stack.python, "-m", "pip", *words])


def install_plugin(stack: Stack) -> str:
    tensorflow = f"{stack.tensorflow_distribution}==2.21.*"
    return pip(stack, "install", tensorflow, "zentf==2.21.0.0", "keras<3.16")


def plugin_fault(stack: Stack) -> str | None:
    """Why the plugin cannot be used, or None if it can."""
    plugin = stack.plugin
    if plugin is None or stack.tensorflow is None:
        return f"zentf and TensorFlow are not both installed; run {install_plugin(stack)}"
    if len(plugin.distributions) > 1:
        again = pip(stack, "install", "--force-reinstall", "--no-deps", "zentf")
        remove = pip(stack, "uninstall", "zentf-weekly")
        return f"zentf and zentf-weekly are both installed; run {remove} && {again}"
    if not plugin.caches_can_be_off:
        why = "cannot turn its weight caches off, so weights that change give wrong answers"
        return f"zentf {plugin.version} {why}; run {install_plugin(stack)}"
    series = release(plugin.built_for or plugin.version)[:2]
    if release(stack.tensorflow)[:2] != series:
        wanted = ".".join(map(str, series))
        mend = pip(stack, "install", f"{stack.tensorflow_distribution}=={wanted}.*")
        return (
            f"zentf {plugin.version} needs TensorFlow {wanted}, not {stack.tensorflow}; run {mend}"
        )
    if plugin.missing == "libgomp":
        return (
            "zentf cannot load without libgomp.so.1; run apt-get install libgomp1 (or dnf "
            "install libgomp)"
        )
    if plugin.missing:
        wanted = f"{plugin.distributions[0]}=={plugin.version}"
        mend = pip(stack, "install", "--force-reinstall", "--no-deps", wanted)
        return f"zentf cannot load, as its library is missing or damaged; run {mend}"
    return None


def stack_warnings(stack: Stack) -> list[str]:
    if stack.tensorflow is None:
        return [
            f"TensorFlow is not installed for {stack.python}; "
            f"run {pip(stack, 'install', 'tensorflow-cpu')}"
        ]
    if release(stack.keras) >= (3, 16) and () < release(stack.numpy) < (2,):
        mend = pip(stack, "install", "keras<3.16")
        return [f"Keras {stack.keras} cannot save models with NumPy {stack.numpy}; run {mend}"]
    return []


def slow_import(stack: Stack) -> str | None:
    if stack.ml_dtypes != "0.7.0":
        return None
    mend = pip(stack, "install", "ml_dtypes!=0.7.0")
    return f"but ml_dtypes 0.7.0 adds about half a second to each start; run {mend}"


def has_slow_onednn_convolution(machine: Machine, stack: Stack) -> bool:
    """From TensorFlow 2.22, oneDNN's AVX2 convolutions refuse the weight layout."""
    below_avx512 = machine.cpu.arch == "x86_64" and "avx512_core" not in machine.cpu.levels
    return below_avx512 and release(stack.tensorflow) >= (2, 22)
