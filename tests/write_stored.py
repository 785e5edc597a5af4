"""Stores models and a sweep as the gpubof on the path writes them, for `core/test_stored.py`.

Run it once for a release that changes what is stored, and never again for that release:

    PYTHONPATH=RELEASE python tests/write_stored.py
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

from own_stages import AboveQuantile, NearestMean
from PIL import Image
from support import command, picture

import gpubof as g

TESTS = Path(__file__).resolve().parent
KINDS = ["bars", "blobs", "checks"]
TRUSTED = [AboveQuantile, NearestMean]
SWEEP = ["data.root=pictures", "vocabulary.size=8", "encoding.levels=1", "device=cpu"]
SWEEP += ["classifier=linear_svm,chi2_svm"]


def models():
    """Between them, they have every stage and every way of storing an SVM."""
    flat = g.Histogram(levels=0)
    pca = g.Saliency(g.TwoStepPCA(patch=4, components=4))
    chain = g.Chain([g.Strongest(0.8), g.Random(like=g.IKS(0.3)), g.FlatRandom(g.IKS(0.3))])
    stages = {
        "linear_dual": (g.DenseSIFT(), g.IKS(0.4), g.Histogram(levels=1), g.SVM(C="auto")),
        "linear_primal": (
            g.DenseSIFT(overlap=True, scales=[1, 0.707]), chain, g.Fisher(pca=4),
            g.SVM(solver="primal"),
        ),
        "gaussian_dense": (g.DoGSIFT(), pca, g.VLAD(pca=16, radii=0.3), g.SVM("gaussian")),
        "gaussian_offset": (g.Precomputed(), None, flat, g.SVM("gaussian")),
        "chi2_dense": (g.HessianSIFT(), g.Saliency("itti_koch"), g.LLC(levels=0), g.SVM("chi2")),
        "htrbf_signed": (g.SURF(), g.Supervised(0.5, words=8), g.VLAD(pca=4), g.SVM("htrbf")),
        "intersection_sparse": (g.DenseSIFT(), None, g.Histogram(levels=3), g.SVM("intersection")),
        "naive_bayes": (g.CNN("network", 64), None, g.Soft(levels=0), g.NaiveBayes()),
        "own_stages": (g.DenseSIFT(), AboveQuantile(0.3), flat, NearestMean()),
        "unlabelled": (g.DenseSIFT(), g.Random(0.5), flat, None),
    }  # fmt: skip
    for name, (features, selection, encoding, classifier) in stages.items():
        # The fused backend keeps support vectors sparse, and the library's keeps them dense.
        backend = "fused" if name in ("intersection_sparse", "htrbf_signed") else "library"
        vocabulary = g.Vocabulary(6)
        yield (
            name,
            g.BagOfFeatures(features, selection, vocabulary, encoding, classifier, "cpu", backend),
        )


def inputs_for(model, seeds):
    """One picture of each kind for each seed."""
    images = [picture(kind, seed) for seed in seeds for kind in KINDS]
    if not isinstance(model.features, g.Precomputed):
        return images
    # All images share most of their points, which gives their vectors a large common offset.
    own = g.DenseSIFT(step=16).extract(g.Images.of([*map(g.read_image, images)]))
    shared = g.DenseSIFT(step=8).extract(
        g.Images.of([g.read_image(picture(kind, 5)) for kind in KINDS])
    )
    sets = [[*one.descriptors.tolist(), *shared.descriptors.tolist()] for one in own.split()]
    return g.Features.of(sets, [[(0, 0)] * len(one) for one in sets], own.sizes)


def outputs_of(model):
    """Scores of pictures that were not in training, or vectors where there is no classifier."""
    images = inputs_for(model, [77])
    return (model.transform if model.classifier is None else model.decision_function)(images)


def write_pictures(root):
    """BMP files, whose bytes depend on no compressor."""
    for kind in KINDS:
        (root / kind).mkdir(parents=True)
        for seed in range(4):
            Image.fromarray(picture(kind, seed)).save(root / kind / f"{seed}.bmp")


def write_models(folder):
    from networks import save_tiny_network

    folder.mkdir()
    save_tiny_network("network", "resnet")
    outputs = {}
    for name, model in models():
        model.fit(inputs_for(model, range(4)), None if model.classifier is None else KINDS * 4)
        model.save(folder / f"{name}.safetensors")
        outputs[name] = outputs_of(model).astype(float).round(5).tolist()
    (folder / "outputs.json").write_text(json.dumps(outputs) + "\n")


def write_sweep(folder):
    write_pictures(Path("pictures"))
    for arguments in (["-m", *SWEEP, "hydra.sweep.dir=sweep"], ["report", "sweep"]):
        done = command(*arguments)
        assert done.returncode == 0, done.stderr
    kept = {"result.json", "model.safetensors", "predictions.csv", "split.csv", "results.csv"}
    for path in Path("sweep").rglob("*"):
        if path.name in kept:
            (copy := folder / path.relative_to("sweep")).parent.mkdir(exist_ok=True, parents=True)
            shutil.copyfile(path, copy)
            if path.name == "result.json":
                copy.write_text(path.read_text().replace(os.getcwd() + os.sep, ""))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["GPUBOF_CACHE"] = scratch
        write_models(TESTS / "models" / g.__version__)
        write_sweep(TESTS / "results" / g.__version__)
