"""Starts the worker by path, in an environment that need not have this package."""

import importlib
import os
import sys

if __name__ == "__main__":
    # ZenDNN and oneDNN log to standard output, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    package = sys.modules["_zentf_benchmarks"] = type(sys)("_zentf_benchmarks")
    package.__path__ = [os.path.dirname(os.path.abspath(__file__))]
    sys.path[:] = [entry for entry in sys.path if entry not in package.__path__]
    importlib.import_module("_zentf_benchmarks.worker").serve(replies)
