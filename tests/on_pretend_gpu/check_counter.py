"""The counter, against counts worked out by hand."""

import threading
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from pretend_cuda import Cost, counting, uncounted
from torch.nn import functional

from gpubof import Context, Vocabulary

# A statement on 4 × 6 float32 `x`, and its launches and synchronisations.
BY_HAND = {
    "x.view(6, 4).T[1:, None].expand(3, 2, 6).detach().unbind()": (0, 0),
    "x.reshape(-1).contiguous().float().to('cuda').split(2); x.shape; len(x)": (0, 0),
    "torch.empty(5, device='cuda').new_empty(3); torch.empty_like(x).unsqueeze_(0)": (0, 0),
    "host.sum().item(); host[host > 1].tolist()": (0, 0),
    "x.T.reshape(-1)": (1, 0),
    "(x + 1).mul_(2).half()": (3, 0),
    "torch.zeros(3, device='cuda'); x.new_ones(2); torch.arange(3, device='cuda')": (3, 0),
    "functional.normalize(x)": (3, 0),  # norm, clamp and divide
    "functional.pad(x, (1, 1))": (2, 0),  # fill and copy
    "functional.conv2d(x.view(1, 4, 2, 3), x[:, :1, None, None], groups=4)": (1, 0),
    "torch.stack([x] * 130)": (3, 0),
    "torch.mm(half, half.T, out_dtype=torch.float32)": (1, 0),
    "x.cumsum(0); mask.cumsum(0)": (3, 0),  # the mask is converted first
    "x[indices]": (1, 0),
    "x[1:] = 0": (1, 0),
    "x[mask] = 0": (1, 0),
    "x[0, 0] = 0": (2, 1),
    "x[indices] = 0": (2, 1),
    "x[:] = host": (2, 1),
    "host[:] = x": (1, 1),
    "x[mask]": (2, 1),
    "x[mask] = square[0, :1]": (2, 1),
    "x[[0, 1]]": (2, 1),
    "x[np.arange(2)]": (2, 1),
    "x[indices[0]]": (1, 1),
    "x[: indices[1]]": (1, 1),
    "host[: indices[1]]": (1, 1),
    "x[0, 0].item(); float(x[0, 0]); int(x[0, 0]); bool(x[0, 0]); f'{x[0, 0]}'": (5, 5),
    "range(indices[0])": (1, 1),
    "x.tolist(); x.cpu(); x.numpy(force=True); host.copy_(x)": (4, 4),
    "mask.nonzero(); torch.where(mask); x.masked_select(mask[:, None])": (3, 3),
    "indices.unique(); indices.unique_consecutive(); torch.equal(x, x)": (3, 3),
    "indices.bincount()": (1, 2),
    "torch.repeat_interleave(indices)": (1, 1),
    "torch.repeat_interleave(indices, output_size=3)": (1, 0),
    "host.cuda(); host.to('cuda'); x.copy_(host); torch.as_tensor(host, device='cuda')": (4, 4),
    "host.to('cuda', non_blocking=True); x.copy_(host, non_blocking=True)": (2, 0),
    "torch.tensor([1], device='cuda'); x.new_tensor(2)": (2, 2),
    "torch.tensor([x[0, 0], x[0, 1]])": (2, 2),
    "torch.linalg.cholesky_ex(square)": (1, 0),
    "torch.linalg.cholesky(square)": (2, 1),
    "torch.linalg.eigh(square)": (1, 1),
    "torch.cuda.synchronize(); torch.cuda.Event().synchronize()": (0, 2),
}


def cost_of(statement):
    host = torch.arange(24.0).view(4, 6)
    x, indices, square = host.cuda(), torch.arange(3).cuda(), torch.eye(3).cuda()
    names = {"host": host, "x": x, "indices": indices, "square": square, "half": x.half()}
    names |= {"mask": x[:, 0] > 6, "torch": torch, "np": np, "functional": functional}
    with counting() as counts:
        exec(statement, names)
    return counts.total


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize("statement", BY_HAND)
def test_launches_and_synchronisations(statement, mode):
    with mode():
        cost = cost_of(statement)
    assert (cost.launches, cost.syncs) == BY_HAND[statement]


def test_bytes():
    cost = cost_of("host.cuda(); x[0].cpu(); x[0, 0].item(); x.double().sum(0)")
    assert (cost.uploaded, cost.downloaded, cost.float64) == (96, 24 + 4, 192 + 48)


def test_threads_count_and_blocks_nest():
    x = torch.ones(3).cuda()
    with counting() as outer:
        x.neg()
        with counting() as inner:
            (thread := threading.Thread(target=lambda: x.neg().cpu())).start()
            thread.join()
        with uncounted():
            x.neg()
    assert inner.total == Cost(launches=2, syncs=1, downloaded=12)
    assert outer.total.launches == 3


def test_a_triton_call_is_recorded_at_its_line_and_gives_the_right_answer():
    rng = np.random.default_rng(0)
    points = torch.from_numpy(rng.integers(256, size=(300, 128), dtype=np.uint8))
    vocabulary = Vocabulary(16)
    vocabulary.words_, on_device = points[:16].cuda(), points.cuda()
    with counting() as counts:
        found = vocabulary.nearest(on_device, 1, Context("fused"))[0]
    expected = torch.cdist(points.double(), points[:16].double()).argmin(1, keepdim=True)
    assert torch.equal(found.cpu(), expected)
    (line,) = (line for line, cost in counts.lines.items() if cost.triton)
    assert line.startswith("ops/word_search/cuda.py:") and line in counts.breakdown()
    assert counts.lines[line] == Cost(launches=1, triton=1)
    assert not any("reference" in line for line in counts.lines)
