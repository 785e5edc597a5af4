"""The pretend device: which tensors are on it, what it refuses, and what crosses to and from it."""

import threading
import time
from contextlib import nullcontext
from importlib import import_module
from types import SimpleNamespace

import kornia.feature  # noqa: F401  (it compiles functions, which must happen outside the mode)
import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from pretend_cuda.aten import is_mask, run_on_device, tensors_in
from pretend_cuda.counts import Cost, record
from pretend_cuda.hollow import require_values

CUDA, MEMORY = torch.device("cuda", 0), 80 << 30
PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
PRODUCTS = {"matmul", "mm", "bmm", "addmm", "addmm_", "baddbmm", "conv2d"}
MAY_MIX = {"expand_as", "view_as", "type_as"}
FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
TO_PYTHON = {"tolist", "numpy", "__repr__", "__reduce_ex__"}
UNTOUCHED = {"__get__", "__set__", "_parse_to", "_has_compatible_shallow_copy_type"}


def on_gpu(tensor):
    return getattr(tensor, "pretends", False)


def marked(result, gpu=True):
    for tensor in tensors_in(result):
        tensor.pretends = gpu
    return result


def kind_of(device):
    return (
        None if device is None else "cuda" if isinstance(device, int) else torch.device(device).type
    )


def upload(size, blocking=True):
    record(Cost(launches=1, syncs=int(blocking), uploaded=size))


def download(tensor, blocking=True):
    require_values(tensor)
    record(Cost(launches=1, syncs=int(blocking), downloaded=tensor.nbytes))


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
    if gpu and on_gpu(tensor):
        return marked(run_on_device(tensor.to, tensor.device, *rest, **options))
    moved = tensor.to(tensor.device, *rest, **options)
    if gpu != on_gpu(tensor):
        blocking = not options.get("non_blocking", any(item is True for item in rest[:2]))
        if gpu:
            upload(max(tensor.nbytes, moved.nbytes), blocking)
        else:
            download(tensor, blocking)
        if moved is not tensor or not tensor.is_contiguous():  # converted or packed on the device
            record(Cost(launches=1, float64=moved.nbytes * gpu * (moved.dtype == torch.float64)))
        moved = tensor.clone() if moved is tensor else moved
    return marked(moved, gpu)


def copy_into(target, source, non_blocking=False):
    if on_gpu(target) == on_gpu(source):
        return run_on_device(target.copy_, source)
    if on_gpu(target):
        upload(target.nbytes, not non_blocking)
    else:
        download(source, not non_blocking)
    return target.copy_(source)


def from_data(function, name, arguments, options, kind):
    """`torch.tensor` and its like, which copy from the host and wait."""
    data = arguments[name == "new_tensor"]
    if kind is None:
        kind = "cuda" if on_gpu(arguments[0]) else "cpu"
    if isinstance(data, torch.Tensor):
        options = {"dtype": options.get("dtype"), "copy": name in ("tensor", "new_tensor")}
        return move(kind, data, (), options)
    for scalar in filter(on_gpu, tensors_in(data)):
        download(scalar)
    result = function(*arguments, **options | {"device": "cpu"})
    if kind == "cpu":
        return result
    upload(result.nbytes)
    return marked(result.clone())


def index(function, tensor, key, *value):
    parts = key if isinstance(key, tuple) else (key,)
    indices = list(tensors_in([key]))
    assert on_gpu(tensor) or not any(on_gpu(i) and i.ndim for i in indices), "a CUDA index on a CPU"
    for source in tensors_in(value) if any(i.ndim for i in indices) else ():
        assert not source.ndim or on_gpu(source) == on_gpu(tensor), "an indexed write mixes devices"
    if not on_gpu(tensor):
        for source in filter(on_gpu, [*indices, *value]):
            download(source)
        return function(tensor, key, *value)
    arrays = [
        part if isinstance(part, torch.Tensor) else torch.as_tensor(part)
        for part in parts
        if isinstance(part, torch.Tensor | np.ndarray | list | range)
    ]
    arrays = [array for array in arrays if array.ndim]
    for array in arrays:
        if not on_gpu(array):
            upload(array.nbytes)
    if value and not on_gpu(value[0]):
        size = getattr(value[0], "nbytes", tensor.element_size())
        if np.ndim(value[0]):
            upload(size)
        elif len(arrays) == 1 and is_mask(arrays[0]):  # torch makes this a `masked_fill_`
            record(Cost(launches=1), [("masked_fill_", tensor.dtype)])
            return function(tensor, key, *value)
        elif arrays or not tensor[key].ndim:  # a scalar is copied, unless it fills a slice
            upload(size)
    return marked(run_on_device(function, tensor, key, *value))


class PretendCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__" and on_gpu(arguments[0]):
            wanted = getattr(function.__self__, "__name__", "")
            return PROPERTIES[wanted] if wanted in PROPERTIES else marked(function(*arguments))
        if name == "__set__" and isinstance(arguments[1], torch.Tensor):
            marked(arguments[0], on_gpu(arguments[1]))
        if function is torch.device or name in UNTOUCHED:
            return function(*arguments, **options)
        options.pop("pin_memory", None)
        if name == "pin_memory":
            return arguments[0].clone()
        if name == "record_stream":
            return None
        if name in ("to", "cuda", "cpu"):
            return move(name, arguments[0], arguments[1:], options)

        inputs = list(tensors_in([*arguments, *options.values()]))
        gpu, kind = any(map(on_gpu, inputs)), kind_of(options.get("device"))
        if not gpu and kind != "cuda":
            return function(*arguments, **options)
        if name in FROM_DATA:
            return from_data(function, name, arguments, options, kind)
        if name in ("__getitem__", "__setitem__"):
            return index(function, *arguments)
        if name == "copy_":
            return copy_into(*arguments, **options)
        if name in ("numpy", "__array__") and not options.get("force"):
            raise TypeError("a CUDA tensor cannot become an array")
        if name in TO_PYTHON:
            download(arguments[0])
            return function(*arguments, **options)
        if gpu:
            assert name in MAY_MIX or all(on_gpu(t) or not t.ndim for t in inputs), (
                f"{name} mixes devices"
            )
            assert name not in PRODUCTS or inputs[0].is_floating_point(), f"{name} of integers"
        if kind not in (None, "cuda"):
            return function(*arguments, **options)
        if kind == "cuda" or name.startswith("new_"):
            options["device"] = "cpu"
        result = run_on_device(function, *arguments, **options)
        return marked(
            result.clone() if any(result is t and not on_gpu(t) for t in inputs) else result
        )


def synchronize(*_):
    record(Cost(syncs=1))


class Event:
    synchronize = synchronize

    def __init__(self, enable_timing=False, blocking=False):
        self.query, self.wait = lambda: True, lambda stream=None: None

    def record(self, stream=None):
        self.at = time.perf_counter()

    def elapsed_time(self, later):
        return 1000 * (later.at - self.at)


class Stream(nullcontext):
    synchronize = synchronize

    def __init__(self, device=None):
        super().__init__(self)
        self.wait_stream = self.wait_event = lambda other: None

    def record_event(self):
        (event := Event()).record()
        return event


def install():
    card = SimpleNamespace(
        name="pretend", major=9, minor=0, total_memory=MEMORY, multi_processor_count=132
    )
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_arch_list": ["sm_90"],
        "get_device_capability": (card.major, card.minor),
        "get_device_name": card.name,
        "get_device_properties": card,
        "mem_get_info": (MEMORY, MEMORY),
        "current_stream": Stream(),
        "stream": nullcontext(),
    }
    zeros = "current_device memory_reserved memory_allocated max_memory_allocated"
    answers |= dict.fromkeys(f"{zeros} reset_peak_memory_stats empty_cache".split(), 0)
    import_module("gpubof.estimator")
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.Event, torch.cuda.Stream, torch.cuda.synchronize = Event, Stream, synchronize

    run = threading.Thread.run

    def run_in_mode(thread):  # torch's modes belong to one thread
        with PretendCuda():
            run(thread)

    threading.Thread.run = run_in_mode
    PretendCuda().__enter__()
