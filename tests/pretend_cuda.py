"""A pytest plugin that passes CPU tensors off as CUDA's: `pytest -p pretend_cuda`.

It enforces the rules that a CPU does not (no mixing of devices, no `.numpy()`, no integer matrix
product) and so takes the code down its CUDA branches. It runs neither cuBLAS, cuDNN nor Triton.
"""

import time
from importlib import import_module

import kornia.feature  # noqa: F401  (it compiles functions, which must happen outside the mode)
import torch
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda", 0)
PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
PRODUCTS = {"matmul", "mm", "bmm", "addmm", "addmm_", "baddbmm", "conv2d"}
MAY_MIX = {"copy_", "expand_as", "view_as", "type_as"}


def on_gpu(tensor):
    return getattr(tensor, "pretends", False)


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def marked(result, gpu=True):
    for tensor in tensors_in(result):
        tensor.pretends = gpu
    return result


def kind_of(device):
    return (
        None if device is None else "cuda" if isinstance(device, int) else torch.device(device).type
    )


def move(name, tensor, arguments, options):
    kind, rest = kind_of(options.pop("device", None)) if name == "to" else name, []
    for argument in arguments:
        if isinstance(argument, str | torch.device):
            kind = kind_of(argument)
        elif isinstance(argument, torch.Tensor):
            kind = "cuda" if on_gpu(argument) else "cpu"
            rest.append(argument.dtype)
        else:
            rest.append(argument)
    if kind == "meta":
        return tensor.to("meta")
    gpu = on_gpu(tensor) if kind is None else kind == "cuda"
    moved = tensor.to(tensor.device, *rest, **options)
    return marked(tensor.clone() if moved is tensor and gpu != on_gpu(tensor) else moved, gpu)


def index(function, tensor, key, *value):
    indices = list(tensors_in([key]))
    assert on_gpu(tensor) or not any(on_gpu(i) and i.ndim for i in indices), "a CUDA index on a CPU"
    for source in tensors_in(value) if indices else ():
        assert not source.ndim or on_gpu(source) == on_gpu(tensor), "an indexed write mixes devices"
    return marked(function(tensor, key, *value), on_gpu(tensor))


class PretendCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__" and on_gpu(arguments[0]):
            wanted = getattr(function.__self__, "__name__", "")
            return PROPERTIES[wanted] if wanted in PROPERTIES else marked(function(*arguments))
        if name == "__set__" and isinstance(arguments[1], torch.Tensor):
            marked(arguments[0], on_gpu(arguments[1]))
        if function is torch.device or name in (
            "__get__",
            "__set__",
            "_parse_to",
            "_has_compatible_shallow_copy_type",
        ):
            return function(*arguments, **options)
        options.pop("pin_memory", None)
        if name in ("to", "cuda", "cpu"):
            return move(name, arguments[0], arguments[1:], options)

        inputs = list(tensors_in([*arguments, *options.values()]))
        gpu, kind = any(map(on_gpu, inputs)), kind_of(options.get("device"))
        if gpu:
            if name in ("__getitem__", "__setitem__"):
                return index(function, *arguments)
            if name in ("numpy", "__array__") and not options.get("force"):
                raise TypeError("a CUDA tensor cannot become an array")
            assert name in MAY_MIX or all(on_gpu(t) or not t.ndim for t in inputs), (
                f"{name} mixes devices"
            )
            assert name not in PRODUCTS or inputs[0].is_floating_point(), f"{name} of integers"
            if options.pop("out_dtype", None):
                arguments = [argument.float() for argument in arguments]
        if kind == "cuda" or (gpu and name.startswith("new_") and kind is None):
            options["device"] = "cpu"
        result = function(*arguments, **options)
        if name == "copy_" or not (gpu if kind is None else kind == "cuda"):
            return result
        return marked(
            result.clone() if any(result is t and not on_gpu(t) for t in inputs) else result
        )


class Event:
    def __init__(self, enable_timing):
        self.query, self.synchronize = lambda: True, lambda: None

    def record(self, stream):
        self.at = time.perf_counter()

    def elapsed_time(self, later):
        return 1000 * (later.at - self.at)


def pretend():
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": (9, 0),
        "get_device_name": "pretend",
        "mem_get_info": (8 << 30, 8 << 30),
    }
    zeros = "current_device current_stream memory_reserved memory_allocated max_memory_allocated"
    answers |= dict.fromkeys(f"{zeros} reset_peak_memory_stats empty_cache".split(), 0)
    import_module("gpubof.estimator")
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    torch.cuda.Event = Event
    PretendCuda().__enter__()


pretend()  # on import, since conftest.py looks for a GPU before any hook runs
