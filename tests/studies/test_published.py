"""Published rates appear beside the runs that follow a paper's protocol, and no others."""

import pytest
from written_results import IKS, write_result

from gpubof.report.sweep import Sweep
from gpubof.report.table import results_records, terminal_text
from gpubof.studies import additions_to

CALTECH = ["accordion", "Faces_easy", "Leopards", "yin_yang", *(f"c{n}" for n in range(98))]
PYRAMID = {"classifier.kernel": "intersection", "vocabulary.size": 200, "encoding.levels": 1}
SCENES = {**PYRAMID, "vocabulary.size": 400, "data.name": "scene15"}


@pytest.mark.parametrize(
    ("settings", "classes", "train", "test", "expected"),
    [
        ({}, CALTECH, 3060, 6084, 0.3690),
        ({"selection": IKS, "encoding.levels": 0}, CALTECH, 3060, 6084, 0.1819),
        (PYRAMID, CALTECH, 3060, 6084, 0.570),
        ({**PYRAMID, "split.test": 50}, CALTECH, 3060, 2995, 0.570),
        (SCENES, CALTECH[:15], 1500, 2985, 0.801),
        ({"data.name": "xerox7"}, CALTECH[:7], 1243, 533, 0.8649),
        ({"data.name": "xerox7"}, CALTECH[:7], 70, 30, None),
        ({"data.name": "caltech101"}, CALTECH[:10], 300, 500, None),
        ({"data.name": "caltech101"}, [f"x{n}" for n in range(102)], 3060, 6084, None),
        ({}, CALTECH, 1530, 7614, None),
        ({"split.test": 20}, CALTECH, 3060, 1900, None),
        ({"selection": {**IKS, "threshold": 0.3}}, CALTECH, 3060, 6084, None),
        ({"selection": {"_target_": "mine.IKS"}}, CALTECH, 3060, 6084, None),
        ({"encoding._target_": "gpubof.Soft"}, CALTECH, 3060, 6084, None),
    ],
)
def test_published_rates_need_the_papers_protocol(
    tmp_path, settings, classes, train, test, expected
):
    data = {"root": "nowhere", "classes": classes, "split_id": "first"}
    write_result(tmp_path / "0", settings, data=data, images={"train": train, "test": test})
    sweep = Sweep.read(tmp_path)
    additions = additions_to(sweep)
    assert results_records(sweep, additions)[0]["published"] == pytest.approx(expected)
    assert ("published" in terminal_text(sweep, additions)) == bool(expected)
