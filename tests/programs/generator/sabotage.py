"""Takes single fixes out of the runtime, to show that the generator finds what they mend."""

import importlib
import json
import re


def _module(name):
    import zentf_launch

    zentf_launch.enable(quiet=2)
    zentf_launch.disable()
    return importlib.import_module(f"_zentf_launch.runtime.{name}")


def _size_checks():
    guard, fits = _module("assumptions.guards").SizeGuard, _module("assumptions.sizes").fits
    guard.holds = lambda self, sizes: fits(sizes, self.pattern)


def _size_readers():
    _module("tracer.open_sizes").Readers.note = lambda self, frame: None


def _static_steps():
    _module("shortcuts.keras.arrays")._is_indifferent_to_size = lambda *_: True
    _size_readers()


def _logits():
    attached = _module("tracer.attached")
    gather = attached.gather

    def masks_alone(tensors):
        hidden = [(x, vars(x).pop("_keras_logits")) for x in tensors if hasattr(x, "_keras_logits")]
        links = gather(tensors)
        for tensor, logits in hidden:
            tensor._keras_logits = logits
        return links

    attached.gather = masks_alone


# For each fault: what takes its fix out, and a pattern for the programs that can show it.
FAULTS = {
    "open_sizes": (_size_readers, r'"eager".*"CenterCrop"'),
    "pad_then_same": (
        _size_checks,
        r'"function".*"openvino".*"pad[^"]*", [^]]*], \["(same|average)"',
    ),
    "short_sequence": (_size_checks, r'"openvino".*"(step|window|backwards|middle)"'),
    "output_losses": (_static_steps, r'"loops".*"keras".*"heads": \["\w+", .*"(evaluate|fit)"'),
    "lost_logits": (_logits, r'"eager".*"heads": \[[^]]*"s(oftmax|igmoid)"'),
}


def could_show(fault, program):
    return re.search(FAULTS[fault][1], json.dumps(program))
