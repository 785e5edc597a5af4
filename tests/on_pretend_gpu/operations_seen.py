"""Prints, as JSON, every ATen operation and dtype that any stage runs on the pretend GPU."""

import json
import sys
import warnings

from pretend_cuda import counting
from support import REPOSITORY, SMALL, picture

sys.path.append(str(REPOSITORY / "benchmarks"))
from counted import stage_model
from launches import BACKENDS, RECIPES, stage_settings

# Paths that no stage's defaults take: float descriptors, and the other solver.
OTHERS = [
    ["classifier=linear_svm", "classifier.solver=primal"],
    *(["features=cnn", f"encoding={name}"] for name in ("vlad", "fisher", "soft", "llc")),
    ["features=cnn", "selection=iks"],
    ["features=surf", "features.dimensions=128"],
    ["features=dense_sift", "features.colour=rgb"],
]

warnings.simplefilter("ignore")
labels = ["bars", "blobs"] * 3
images = [picture(label, seed) for seed, label in enumerate(labels)]
with counting() as counts:
    for settings in [*stage_settings(), *RECIPES.values(), *OTHERS]:
        for backend in BACKENDS:
            model = stage_model([*settings, *SMALL, f"backend={backend}", "threads=1"])
            if "features=cnn" in settings and getattr(model.encoding, "pca", None):
                model.encoding.pca = 8
            model.fit(images, labels).predict(images[:2])
seen = [[name, str(dtype), line] for (name, dtype), line in counts.operations.items()]
print(json.dumps(seen))
