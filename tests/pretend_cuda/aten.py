"""What one torch call would cost on CUDA, from the ATen operations that it comes to.

Where a CPU cannot tell, the higher count is taken. An operation with a kernel of its own, such as a
sort or a convolution, is one launch, however many kernels CUDA's libraries use for it.
"""

from functools import cache

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pretend_cuda import hollow
from pretend_cuda.counts import Cost, is_counting, record

_Key = torch._C.DispatchKey
_ALLOCATIONS = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_", "set_", "_unsafe_view"),
}
# Operations that read something back, beside those that torch tags so, and how many times.
_READ_BACK = {"bincount": 2, "_linalg_svd": 2, "linalg_pinv": 2, "linalg_lstsq": 2} | dict.fromkeys(
    (
        *("_linalg_check_errors", "_linalg_eigh", "linalg_eig", "linalg_matrix_exp", "histc"),
        *("cholesky_solve", "cholesky_inverse", "isin", "segment_reduce", "nanmedian", "_unique"),
        *("unique_dim_consecutive", "_to_sparse", "_to_sparse_csr", "_coalesce"),
    ),
    1,
)
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_WHOLE = {"convolution", "_convolution", "copy_", *_INDEXING, *_READ_BACK}  # never decomposed
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
_SCANS = {"cumsum", "cumprod"}  # they first convert their input to the dtype of their result
_TENSORS_PER_CAT = 64


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, slice):
        yield from tensors_in([value.start, value.stop, value.step])


def is_mask(index):
    return index.dtype in (torch.bool, torch.uint8)


def run_on_device(function, *arguments, **options):
    """Call a torch function, and record its cost."""
    if not (is_counting() or "out_dtype" in options):
        return function(*arguments, **options)
    with _Meter() as meter:
        result = function(*arguments, **options)
    if any(meter.cost):
        record(meter.cost, meter.operations)
    return result


@cache
def _composite_key(operation):
    """How to run an operation that is made of others on every device, or None."""

    def has(key):
        return torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), key)

    if operation.namespace != "aten" or operation._opname in _WHOLE or has(_Key.CPU):
        return None
    if has(_Key.CompositeImplicitAutograd):
        return _Key.CompositeImplicitAutograd
    # A view launches nothing, and an operation with a scalar is one call of that with a tensor.
    plain = operation.is_view or "Scalar" in operation._overloadname
    if has(_Key.CompositeExplicitAutograd) and not plain:
        return _Key.CompositeExplicitAutograd
    return None


def _syncs(operation, arguments, options):
    name = operation._opname
    if name in _INDEXING:  # each mask becomes indices by `nonzero`
        return sum(map(is_mask, tensors_in(arguments[1])))
    if name == "repeat_interleave":
        return int(options.get("output_size") is None)
    tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    return _READ_BACK.get(name, int(bool(tags.intersection(operation.tags))))


def _widening_product(operation, arguments, options):
    """A product with `out_dtype`, which a CPU lacks."""
    *factors, dtype = arguments
    wide = [hollow.run(torch.ops.aten._to_copy.default, [x], {"dtype": dtype}) for x in factors]
    return hollow.run(operation.overloadpacket.default, wide, options)


def _is_free(operation):
    is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
    return is_view or operation._opname in _ALLOCATIONS


def _computes(operation, inputs, outputs):
    if _is_free(operation):
        return False
    if operation._schema.is_mutable:
        return True
    return any(not any(torch._C._is_alias_of(new, old) for old in inputs) for new in outputs)


def _launches(name, inputs, outputs):
    if name in _SCANS:
        return 1 + (inputs[0].dtype != outputs[0].dtype)
    if name != "cat":
        return 1
    alike = len({tensor.dtype for tensor in inputs}) == 1
    return -(-len(inputs) // _TENSORS_PER_CAT) if alike else len(inputs)


class _Meter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.cost, self.operations = Cost(), set()

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which spares importing it

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name, options, before = operation._opname, options or {}, self.cost
        inputs = list(tensors_in([*arguments, *options.values()]))
        syncs = _syncs(operation, arguments, options)
        if name in _PRODUCTS and operation._overloadname == "dtype":
            result = _widening_product(operation, arguments, options)
        elif key := _composite_key(operation):
            with self:
                result = operation._op_dk(key, *arguments, **options)
            if self.cost != before:
                return result
        elif _is_free(operation):
            return operation(*arguments, **options)
        else:
            result = hollow.run(operation, arguments, options, reads_back=syncs > 0)
        outputs = list(tensors_in(result))
        if syncs or _computes(operation, inputs, outputs):
            self.cost += Cost(
                launches=_launches(name, inputs, outputs) + (syncs if name in _INDEXING else 0),
                syncs=syncs,
                downloaded=inputs[0].nbytes if name == "_local_scalar_dense" else syncs,
                float64=sum(8 * new.numel() for new in outputs if new.dtype == torch.float64),
            )
            operands = outputs if name in _SCANS else inputs or outputs
            self.operations.add((name, operands[0].dtype))
        return result
