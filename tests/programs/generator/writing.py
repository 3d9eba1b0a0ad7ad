"""From a seed to a program, as plain data. `running` says what each part means."""

import importlib.util
import random

import python_writing
import step_writing

PACKAGES = [name for name in ("keras", "tf_keras") if importlib.util.find_spec(name)]
ENGINES = {
    "openvino": {"engine": "openvino", "jit": "off"},
    "xla": {"engine": "tensorflow", "jit": "on"},
    "tensorflow": {"engine": "tensorflow", "jit": "off", "kernels": "on"},
    "auto": {},
}
ACTIVATIONS = [None, "relu", "tanh", "sigmoid", "gelu", "elu", "softmax", "swish"]
PADDINGS = ["same", "valid"]
ODD_SIZES = [0, 1, 1, 2, 3, 3, 4, 5, 5, 6, 7, 7, 9, 11, 13, 17]


def _window(rng, size="kernel_size"):
    return {size: rng.randint(1, 4), "strides": rng.randint(1, 3), "padding": rng.choice(PADDINGS)}


def _any_rank(rng):
    return [
        ["Dense", {"units": rng.randint(1, 6), "activation": rng.choice(ACTIVATIONS)}],
        ["Dense", {"units": 4, "use_bias": False}],
        ["BatchNormalization", {}],
        ["LayerNormalization", {}],
        ["UnitNormalization", {}],
        ["Dropout", {"rate": 0.3, "seed": 5}],
        ["Activation", {"activation": rng.choice(ACTIVATIONS[1:])}],
        ["ReLU", {"max_value": rng.choice([None, 6.0]), "negative_slope": rng.choice([0.0, 0.1])}],
        ["Rescaling", {"scale": 0.5, "offset": 0.1}],
        ["Residual", {}],
    ]


def _image_layer(rng):
    def convolution():
        return ["Conv2D", {"filters": 4, "activation": rng.choice(ACTIVATIONS), **_window(rng)}]

    return rng.choice(
        [
            convolution(),
            convolution(),
            ["Conv2D", {"filters": 3, "kernel_size": 2, "dilation_rate": 2, "padding": "same"}],
            ["DepthwiseConv2D", _window(rng)],
            ["SeparableConv2D", {"filters": 3, **_window(rng)}],
            # With strides beyond the kernel, oneDNN's gradient corrupts plain TensorFlow's heap.
            ["Conv2DTranspose", {"filters": 2, **_window(rng), "kernel_size": rng.randint(3, 4)}],
            ["MaxPooling2D", _window(rng, "pool_size")],
            ["AveragePooling2D", _window(rng, "pool_size")],
            ["ZeroPadding2D", {"padding": rng.choice([1, 1, 2, [[0, 1], [0, 1]]])}],
            ["ZeroPadding2D", {"padding": 1}],
            ["Cropping2D", {"cropping": rng.randint(1, 3)}],
            ["CenterCrop", {"height": rng.randint(4, 8), "width": rng.randint(4, 8)}],
            ["Resizing", {"height": 6, "width": 8, "crop_to_aspect_ratio": rng.random() < 0.5}],
            ["UpSampling2D", {"interpolation": rng.choice(["nearest", "bilinear"])}],
            ["GroupNormalization", {"groups": 1}],
            rng.choice(_any_rank(rng)),
            rng.choice(_any_rank(rng)),
        ]
    )


def _sequence_layer(rng):
    recurrent = {"units": 3, "return_sequences": True, "go_backwards": rng.random() < 0.3}
    return rng.choice(
        [
            ["Conv1D", {"filters": 4, **_window(rng)}],
            ["Conv1D", {"filters": 3, "kernel_size": 2, "padding": "causal", "dilation_rate": 2}],
            ["MaxPooling1D", _window(rng, "pool_size")],
            ["AveragePooling1D", _window(rng, "pool_size")],
            ["Cropping1D", {"cropping": rng.randint(1, 3)}],
            ["ZeroPadding1D", {"padding": rng.randint(1, 2)}],
            ["UpSampling1D", {}],
            ["Masking", {}],
            [rng.choice(["LSTM", "GRU", "SimpleRNN"]), recurrent],
            ["SelfAttention", {"use_causal_mask": rng.random() < 0.5}],
            *(rng.choice(_any_rank(rng)) for _ in range(4)),
        ]
    )


def _model(rng):
    given = rng.choice(["image", "image", "image", "sequence", "sequence", "ids", "rows", "rows"])
    pick = {"image": _image_layer, "rows": lambda rng: rng.choice(_any_rank(rng))}
    layers = [pick.get(given, _sequence_layer)(rng) for _ in range(rng.randint(1, 5))]
    heads = rng.choices(["softmax", "sigmoid", "linear"], k=rng.choice([0, 1, 1, 2]))
    return {"given": given, "layers": layers, "heads": heads, "masks": rng.random() < 0.5}


def _sizes(rng, usual):
    if usual:
        return [rng.choice([2, 4]), rng.choice([12, 16, 24]), rng.choice([12, 16, 24])]
    return [rng.choice([0, 1, 2, 2, 3, 4, 4]), rng.choice(ODD_SIZES), rng.choice(ODD_SIZES)]


def _calls(rng, others):
    """Easy sizes first, as a program's usual ones are, so that a build passes its verification."""
    steps = [{"do": "call", "sizes": _sizes(rng, True)} for _ in range(rng.randint(3, 5))]
    for _ in range(rng.randint(4, 9)):
        step = {"do": rng.choice(["call"] * 3 + others), "sizes": _sizes(rng, rng.random() < 0.2)}
        step["values"] = rng.choice(["usual"] * 7 + ["large", "large", "nan", "zeros"])
        # The first call at a size may only check it.
        steps += [step] * (2 if step["do"] == "call" else 1)
    return steps


def _eager_program(rng):
    others = ["write", "set_weights", "change", "loss", "loss"]
    return {**_model(rng), "steps": _calls(rng, others)}


def _loop_program(rng):
    model = _model(rng)
    model["heads"] = model["heads"] or ["linear", "sigmoid"]
    sizes = _sizes(rng, True)
    steps = [
        {
            "do": rng.choice(["predict", "evaluate", "evaluate", "fit", "write"]),
            "sizes": [rng.choice([1, 4, 5, 9, 13, 13, 140]), *sizes[1:]],
            "batch": rng.choice([2, 4]),
        }
        for _ in range(rng.randint(2, 4))
    ]
    return {**model, "steps": steps, "frozen": rng.random() < 0.3}


def _function_program(rng):
    from running import IMAGE_OPS, SEQUENCE_OPS

    given = rng.choice(["image", "sequence", "sequence"])
    names = sorted(IMAGE_OPS if given == "image" else SEQUENCE_OPS)
    layers = [[rng.choice(names), {"n": rng.randint(1, 5)}] for _ in range(rng.randint(1, 4))]
    return {"given": given, "layers": layers, "steps": _calls(rng, ["write"])}


OPTIMIZERS = [
    ["SGD", {"momentum": 0.9, "clipvalue": 1.0}],
    ["SGD", {"global_clipnorm": 0.5}],
    # A large epsilon keeps these from blowing up the rounding of a gradient that should be zero.
    ["Adam", {"epsilon": 0.01}],
    ["AdamW", {"epsilon": 0.01, "amsgrad": True}],
    ["RMSprop", {"epsilon": 0.01}],
    ["Adagrad", {}],
]
STYLES = ["library"] * 3 + ["pure"] * 3 + ["counts", "branches", "draws", "adds loss", "sized"]
TAPES = "first_head penalty persistent jacobian forward write_between paused call".split()


def _tape_program(rng):
    model = _model(rng)
    model["heads"] = model["heads"] or ["softmax"]
    sizes = [[rng.choice([2, 3]), rng.choice([12, 13]), 12] for _ in range(2)]
    steps = [{"do": "train", "sizes": sizes[0]}] * 4
    for _ in range(rng.randint(2, 3)):
        steps += [{"do": rng.choice(["freeze", "retune", "change", "write"])}] * rng.randint(0, 1)
        steps += [{"do": rng.choice(["train", *TAPES]), "sizes": rng.choice(sizes)}] * 3
    details = {"style": rng.choice(STYLES), "exposes": rng.random() < 0.3}
    return {**model, **details, "optimizer": rng.choice(OPTIMIZERS), "steps": steps}


KINDS = {
    "eager": _eager_program,
    "loops": _loop_program,
    "function": _function_program,
    "tape": _tape_program,
}


def program_for(seed, kinds=None):
    rng = random.Random(seed)
    kind = rng.choice(kinds or ["eager", "eager", "function", "function", "loops", "tape"])
    if writer := {"python": python_writing, "step": step_writing}.get(kind):
        return writer.program_for(seed, PACKAGES, ["auto"] * 6 + ["xla", "openvino"])
    engine = rng.choice(["openvino"] * 4 + ["xla", "tensorflow", "auto"])
    program = {"kind": kind, "seed": seed, "package": rng.choice(PACKAGES), "engine": engine}
    return program | KINDS[kind](rng)
