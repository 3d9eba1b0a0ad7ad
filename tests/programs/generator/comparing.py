"""Runs a program on both sides, and makes one that differs as small as it can be."""

import collections
import ctypes
import importlib
import sys
import threading
import warnings

import numpy as np
import tensorflow as tf
from running import run
from writing import ENGINES, PACKAGES

import zentf_launch

M_PERTURB = -6
tf.get_logger().setLevel("ERROR")
warnings.simplefilter("ignore")
for package in PACKAGES:
    importlib.import_module(package)


def _differs(found, wanted):
    if isinstance(wanted, dict) and isinstance(found, dict):
        found, wanted = (list(map(list, each.items())) for each in (found, wanted))
    if isinstance(wanted, list) and isinstance(found, list) and len(found) == len(wanted):
        return next(filter(None, map(_differs, found, wanted)), None)
    if not (isinstance(wanted, np.ndarray) and isinstance(found, np.ndarray)):
        is_same = type(found) is type(wanted) and not isinstance(found, list) and found == wanted
        return None if is_same else " ".join(f"{found!r:.60} for {wanted!r:.60}".split())
    if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
        return f"{found.dtype} {found.shape} for {wanted.dtype} {wanted.shape}"
    found, wanted = found.astype(float), wanted.astype(float)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.02)
    same = np.isclose(found, wanted, rtol=0, atol=2e-3 * scale, equal_nan=True)
    return None if same.all() else f"{found[~same][:3]} for {wanted[~same][:3]}"


def _on_the_runtime(program):
    """The findings, the warnings, and how many calls each engine and trace answered."""
    zentf_launch.enable(**ENGINES[program["engine"]], quiet=2, cache="off")
    runtime = "_zentf_launch.runtime"
    sys.modules[f"{runtime}.reporting.usage"].Site.measuring = False
    dispatch = importlib.import_module(f"{runtime}.selection.dispatch").Dispatch
    log, original, paths = sys.modules[f"{runtime}.events"].log, dispatch.run, collections.Counter()

    def counted(*args):
        runner, outputs = original(*args)
        paths[runner.recipe.engine] += 1
        paths["step"] += type(runner.executable).__name__ == "_TracedStep"
        return runner, outputs

    # The log holds each text once, so a failure that comes again would go unseen.
    dispatch.run = counted
    log.__init__()
    log.quiet = True
    try:
        found = run(program)
        for thread in threading.enumerate():
            if thread.name == "zentf-build":
                thread.join()
        return found, [str(each) for each in log if each.kind == "failed"], paths
    finally:
        dispatch.run = original
        zentf_launch.disable()
        assert sys.modules["_zentf_launch.shared.patching"].registry.applied == []


def _plain(program, filling=0, nudge=0):
    """Memory that is allocated starts out with this byte, and inputs move by `nudge` last bits."""
    print("side plain", flush=True)
    ctypes.CDLL(None).mallopt(M_PERTURB, filling)
    return run(program | {"nudge": nudge})


def difference(program):
    wanted = _plain(program)
    print("side ours", flush=True)
    found, failures, paths = _on_the_runtime(program)
    texts = list(map(_differs, found, wanted))
    # With a window larger than the image, some of TensorFlow's kernels return unwritten memory.
    # And where large terms cancel, a result is only their rounding, which any change redraws.
    for disturbance in ((0x3D, 1), (0xBF, -1)) if any(texts) else ():
        unstable = map(_differs, _plain(program, *disturbance), wanted)
        texts = [None if skip else text for text, skip in zip(texts, unstable, strict=True)]
    named = (f"step {at}: {text}" for at, text in enumerate(texts) if text)
    return next(named, next(iter(failures), None)), paths


def shrunk(program):
    """Drops steps, layers and outputs for as long as a difference stays."""
    for name in ("steps", "layers", "heads", "steps"):
        for at in reversed(range(len(program.get(name, ())))):
            smaller = program | {name: program[name][:at] + program[name][at + 1 :]}
            if difference(smaller)[0]:
                program = smaller
    return program
