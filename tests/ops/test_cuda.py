"""What can be shown of the CUDA path on any machine. `test_ops.py` runs the kernels."""

import json
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import REPOSITORY, python

from gpubof import (
    IKS,
    BagOfFeatures,
    Context,
    DenseSIFT,
    Images,
    UserError,
    Vocabulary,
    read_image,
)
from gpubof.runtime.timing import Timer

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.slow
@pytest.mark.parametrize(("capability", "shared_kib"), [(80, 163), (86, 99), (90, 227)])
def test_the_self_check_compiles_every_variant_that_jobs_need(capability, shared_kib):
    pytest.importorskip("triton")
    script, options = REPOSITORY / "tests/compile_kernels.py", ["every-tuning"] * (capability == 90)
    done = python(script, capability, *options, TRITON_INTERPRET="0")
    assert done.returncode == 0, done.stderr
    variants = json.loads(done.stdout)
    assert [one for one in variants if "only_in_jobs" in one] == []
    # Variants come only from the rows' widths, first or later neighbours, RootSIFT and the terms.
    assert Counter(one["kernel"] for one in variants if not one["tuning"]) == {
        "_pool_cells": 1,
        "_describe": 2,
        "_nearest": 12,
        "_select": 6,
        "_resize": 1,
        "_pair_sums": 3,
        "_add_residuals": 1,
    }
    for one in variants:
        assert one["shared"] <= shared_kib * 1024 and one["spilled"] <= 256, one
        assert not one["float64"], one
        assert one["tensor_cores"] == (one["kernel"] in ("_nearest", "_select")), one
        assert one["asynchronous_loads"] or one["kernel"] != "_nearest", one


def test_a_missing_gpu_is_an_error(labelled):
    with pytest.raises(UserError, match="device=cuda:63 is not available"):
        BagOfFeatures(device="cuda:63").fit(*labelled)


def test_stage_times_come_from_device_events(monkeypatch):
    clock = SimpleNamespace(ms=0)

    class Event:
        def __init__(self, enable_timing):
            self.query, self.synchronize = lambda: True, lambda: None

        def record(self, stream):
            self.ms = clock.ms

        def elapsed_time(self, later):
            return later.ms - self.ms

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    timer = Timer(torch.device("cuda"))
    for _ in range(500):
        with timer.stage("pool"):
            clock.ms += 1
            with timer.stage("assign"):
                clock.ms += 6
            clock.ms += 1
        clock.ms += 50
    spent = {stage: seconds for stage, seconds in timer.seconds().items() if seconds}
    assert spent == pytest.approx({"assign": 3, "pool": 1})


@needs_gpu
def test_vocabulary_picks_and_counts_equal_the_cpus(labelled, backend):
    model = BagOfFeatures(selection=IKS(0.4), vocabulary=Vocabulary(64), device="cpu")
    features = DenseSIFT().extract(Images.of([read_image(i) for i in labelled[0]]))
    expected = model.fit(features).transform(features)
    words = model.vocabulary_.words_
    model.set_params(device="cuda", backend=backend).fit(features)
    assert torch.equal(model.vocabulary_.words_.cpu(), words)
    np.testing.assert_array_equal(model.transform(features), expected)


@needs_gpu
def test_running_out_of_memory_gives_the_same_vectors(labelled, backend):
    model = BagOfFeatures(vocabulary=Vocabulary(16), backend=backend).fit(labelled[0])
    images = [torch.tensor(image[..., 0], device="cuda") for image in labelled[0]] * 150
    expected = model.transform(images)
    torch.cuda.empty_cache()
    failures = torch.cuda.memory_stats()["num_ooms"]
    room = torch.cuda.memory_reserved() + (150 << 20)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        np.testing.assert_array_equal(model.transform(images), expected)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures


@needs_gpu
def test_offsets_past_two_gigabytes(labelled):
    if torch.cuda.mem_get_info()[0] < 64 << 30:
        pytest.skip("needs 64 GiB of GPU memory")
    model = BagOfFeatures(vocabulary=Vocabulary(16), selection=IKS()).fit(labelled[0])
    grey = read_image(labelled[0][0]).cuda().repeat(3, 3)
    one, copies = Images.of([grey]), 2**31 // grey.numel() + 50
    many = replace(one, pixels=one.pixels.repeat(copies), sizes=one.sizes.repeat(copies, 0))
    features = model.features_.extract(many, Context("fused"))
    for points in (features, model.selection_.select(features, None, Context("fused"))):
        vectors = model.encoding_.encode(points, Context("fused"))
        assert vectors[0].any()
        assert (vectors == vectors[0]).all()
