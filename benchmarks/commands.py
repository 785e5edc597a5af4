"""Each choice of stage as one whole command, beside the same job in a warm process."""

from pathlib import Path

from inputs import Inputs, save_points
from page import Page, spell
from pipelines import both_ways

from gpubof import DenseSIFT, Images, read_image

# For each group, its own entries of a result's `seconds`
STAGES = {
    "features": ("decode", "describe"),
    "selection": ("select",),
    "encoding": ("vocabulary", "assign", "pool"),
    "classifier": ("classify",),
}
CHOICES = {
    "features": ("dense_sift", "dog_sift", "hessian_sift", "surf", "cnn", "precomputed"),
    "selection": (
        *("iks", "random", "strongest", "supervised", "chain"),
        *("saliency", "saliency selection.model=itti_koch"),
    ),
    "encoding": ("soft", "llc", "vlad", "fisher"),
    "classifier": ("gaussian_svm", "htrbf_svm", "intersection_svm", "chi2_svm", "naive_bayes"),
}


def archives(pictures: Path, root: Path) -> Path:
    for picture in pictures.glob("*/*"):
        file = root / picture.relative_to(pictures).with_suffix(".npz")
        file.parent.mkdir(parents=True, exist_ok=True)
        save_points(DenseSIFT().extract(Images.of([read_image(picture, 300)])), file)
    return root


def run(inputs: Inputs, page: Page) -> None:
    classes, each, words = inputs.size((3, 20, 256), (2, 4, 32))
    pictures = inputs.folder(classes, each)
    page.heading("Each choice on the command line")
    page.text(
        f"""{classes * each} images of 300 px and {words} words, on every core. The first row is
        the default job, with a histogram and the linear SVM. The stage's time is from
        `result.json`. The API is the same job in a warm process, and must give the same
        predictions, so the last column is what starting, warming up and writing cost."""
    )
    page.table("choice", "command", "the stage", "API", "difference")
    for group, choices in CHOICES.items():
        for choice in choices[-inputs.size(len(choices), 1) :]:
            name, root = f"{group}={choice}", pictures
            if choice == "precomputed":
                root = archives(pictures, inputs.scratch / "archives")
            command, api, agree = both_ways(root, *name.split(), f"vocabulary.size={words}")
            own = sum(command.result["seconds"][stage] for stage in STAGES[group])
            figures = map(spell, (command.seconds, own, api, command.seconds - api))
            page.row(f"`{name}`{page.checked(name, agree)}", *figures)
