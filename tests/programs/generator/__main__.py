"""Runs seeded programs with the runtime on and with no patch on, and prints those that differ.

Most programs vary layers, sizes and tapes. Those of `--kinds python` vary a `call`'s own Python,
and those of `--kinds step` a whole training step's.
Each difference is shrunk to a small program, which `--replay` runs again.
"""

import argparse
import collections
import itertools
import json
import os
import subprocess
import sys
import time

from sabotage import FAULTS, could_show

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=60)
parser.add_argument("--programs", type=int, default=10**9, help="stop after this many")
parser.add_argument("--seed", type=int, default=0, help="of the first program")
parser.add_argument("--kinds", help="only these kinds of program, with commas between")
parser.add_argument("--source", action="store_true", help="with --replay, print its Python")
parser.add_argument("--replay", metavar="JSON", help="a program that was printed")
parser.add_argument("--without", choices=FAULTS, help="take its fix out, and stop once it is found")
parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
options = parser.parse_args()
# TensorFlow never gives back all of a program's memory.
PROGRAMS_FOR_EACH_PROCESS = 150


def in_child():
    from comparing import difference, shrunk
    from step_writing import source_of
    from writing import program_for

    if options.without:
        FAULTS[options.without][0]()
    if options.source:
        print(source_of(json.loads(options.replay))[0], file=sys.stderr)
    if options.replay:
        print("fault:" if (found := difference(json.loads(options.replay))[0]) else "same", found)
        return
    end = time.monotonic() + options.seconds
    kinds, last = options.kinds and options.kinds.split(","), options.seed + options.programs
    programs = (program_for(seed, kinds) for seed in range(options.seed, last))
    fitting = (
        each for each in programs if not options.without or could_show(options.without, each)
    )
    for program in itertools.islice(fitting, PROGRAMS_FOR_EACH_PROCESS):
        if time.monotonic() > end:
            break
        print("seed", seed := program["seed"], flush=True)
        found, paths = difference(program)
        print("paths", json.dumps(paths), flush=True)
        if not found:
            continue
        program = shrunk(program)
        if not options.without or could_show(options.without, program):
            print(f"fault: seed {seed}: {difference(program)[0] or found}: {json.dumps(program)}")
            if options.without:
                break


def supervise():
    """Some sizes abort plain TensorFlow too, so a crash costs one program and not the run."""
    seed, faults, paths = options.seed, 0, collections.Counter()
    end, last = time.monotonic() + options.seconds, options.seed + options.programs
    env = os.environ | {"ZENTF_LAUNCH_PATIENCE": "0", "TF_CPP_MIN_LOG_LEVEL": "3"}
    # An audit would catch a fault and mend it, and so hide it here.
    env["ZENTF_RUN_AUDIT"] = "off"
    while seed < last and time.monotonic() < end and not (faults and options.without):
        rest = "--seed", seed, "--programs", last - seed, "--seconds", end - time.monotonic()
        command = [sys.executable, sys.argv[0], *sys.argv[1:], "--child", *map(str, rest)]
        side, pipe = None, subprocess.PIPE
        with subprocess.Popen(command, env=env, stdout=pipe, text=True) as child:
            for line in child.stdout:
                word, _, value = line.strip().partition(" ")
                if word == "seed":
                    seed = int(value) + 1
                elif word == "side":
                    side = value
                elif word == "paths":
                    paths.update(json.loads(value))
                elif word in ("fault:", "same"):
                    faults += word == "fault:"
                    print(line, end="", flush=True)
        if child.returncode and side != "plain":
            faults += 1
            print(f"fault: seed {seed - 1}: ended with status {child.returncode}", flush=True)
        if options.replay or side is None:
            break
    print(json.dumps({"programs": seed - options.seed, "faults": faults, "paths": paths}))
    sys.exit(bool(faults))


in_child() if options.child else supervise()
