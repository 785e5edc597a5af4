"""Models and results that release 0.1.0 stored must open for ever. Never write these again.

The models were fitted to `support.picture`s, and between them have every kind of stage. The JSON
file beside each has the scores that it then gave.
"""

import json

import numpy as np
import pytest
from support import REPOSITORY, picture, rows_of

from gpubof import DenseSIFT, Images, Precomputed, load, read_image
from gpubof.report.confusion import Confusion
from gpubof.report.sweep import Sweep
from gpubof.report.table import results_records

MODELS = sorted((REPOSITORY / "tests/models").glob("*.safetensors"))
SWEEP = REPOSITORY / "tests/results/format_1"


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_model_gives_the_scores_that_it_gave(path, device, backend):
    model, labels = load(path, device=device, backend=backend), ["bars", "blobs", "checks"]
    images = [picture(label, 77) for label in labels]
    if isinstance(model.features, Precomputed):
        images = DenseSIFT(step=8).extract(Images.of([*map(read_image, images)]))
    expected = json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(model.decision_function(images), expected, rtol=0.01, atol=0.03)
    assert model.predict(images).tolist() == [labels[at] for at in np.argmax(expected, 1)]


def test_a_sweep_gives_the_report_that_it_gave():
    sweep = Sweep.read(SWEEP)
    for record, row in zip(results_records(sweep), rows_of(SWEEP / "results.csv"), strict=True):
        for key, text in row.items():
            if isinstance(value := record.get(key), float | int):
                assert value == pytest.approx(float(text), abs=1e-6), key
            else:
                assert (value or "") == text, key
    counts = Confusion.of(sweep.runs).counts
    assert (counts.total(), sum(counts[name, name] for name in sweep.runs[0].classes)) == (15, 13)
