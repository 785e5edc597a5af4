"""Encoders on the few distinct descriptors that grey or flat pictures give a colour channel."""

import numpy as np
import pytest
import torch

from gpubof import LLC, VLAD, Context, Features, Fisher, Histogram, Soft, Vocabulary
from gpubof.encoding import base


def features_of(*images):
    return Features.of(images, [np.ones((len(one), 2)) for one in images], [(9, 9)] * len(images))


def test_distinct_descriptors_become_the_first_words(device, backend):
    descriptors = torch.tensor([[7], [7], [3], [9], [3]], dtype=torch.uint8, device=device)
    vocabulary = Vocabulary(5).fit(descriptors, Context(backend, allow_spare_words=True))
    assert vocabulary.words_.flatten().tolist() == [7, 3, 9, 7, 3]
    assert vocabulary.nearest(descriptors)[0].flatten().tolist() == [0, 0, 1, 2, 1]


@pytest.mark.parametrize("kind", [Histogram, Soft, LLC, VLAD, Fisher])
@pytest.mark.parametrize("distinct", [0, 1, 3, 40])
def test_every_encoder_fits_and_tells_points_apart(kind, distinct, device, monkeypatch):
    values = np.random.default_rng(0).integers(0, 256, (43, 96), np.uint8)
    values[:40, 32:] = 0  # as the chroma planes of opponent SIFT are, on grey pictures
    sample = features_of(values[:distinct].repeat(4, 0)).to(device)
    monkeypatch.setattr(base, "sample_points", lambda *arguments: sample)
    context = Context("library", allow_spare_words=True)
    encoder = kind().fit(None, Vocabulary(8), context)
    images = features_of(values[:1], values[1:2], values[40:], 0 * values).to(device)
    vectors = encoder.encode(images, context)
    assert vectors.shape == (4, encoder.length(*encoder.vocabulary_.words_.shape))
    assert vectors.isfinite().all()
    if distinct == 3:
        assert not torch.equal(vectors[0], vectors[1])
