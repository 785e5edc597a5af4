"""Each choice of stage as one whole command, beside the same job in a warm process."""

from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from harness import once, process
from inputs import Inputs, save_points
from page import Page, spell
from pipelines import both_ways

from gpubof import DenseSIFT, ImageIndex, Images, find_duplicates, list_pictures, read_image

# For each group, its own entries of a result's `seconds`
STAGES = {
    "features": ("decode", "describe"),
    "selection": ("select",),
    "encoding": ("vocabulary", "assign", "pool"),
    "classifier": ("classify",),
}
CHOICES = {
    "features": (
        *("dense_sift", "dense_sift features.colour=opponent", "dense_sift mirror=true"),
        *("local_colour", "[dense_sift,local_colour]", "dog_sift", "hessian_sift", "surf", "cnn"),
        "precomputed",
    ),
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


def search_row(page: Page, pictures: Path) -> None:
    paths, folder = list_pictures(pictures), pictures.with_suffix(".index")
    command = partial(process, "-m", "gpubof")
    commands = [
        command("index", pictures, "-o", folder, "device=cpu"),
        command("index", pictures, "-o", folder, "device=cpu"),
        command("search", folder, paths[0], "--device=cpu"),
        command("pairs", folder, "--device=cpu"),
        command("duplicates", pictures, "--device=cpu"),
    ]
    index = ImageIndex(device="cpu")
    calls = [
        once(partial(index.fit, paths)),
        None,
        once(partial(index.search, paths[:1])),
        once(index.neighbours),
        once(partial(find_duplicates, paths, device="cpu")),
    ]
    cells = (
        spell(whole.seconds) + (f" ({spell(call.seconds)})" if call else "")
        for whole, call in zip(commands, calls, strict=True)
    )
    page.row(f"{len(paths):,}", *cells)


def search_commands(inputs: Inputs, page: Page) -> None:
    page.text("The search commands follow, each with the same call in a warm process in brackets.")
    page.table(
        "pictures", "`index`", "`index` again", "`search`, 1 query", "`pairs`", "`duplicates`"
    )
    with redirect_stdout(None):  # which compiles the kernels
        search_row(page, inputs.folder(2, 8))
    for each in inputs.size((10, 500), ()):
        search_row(page, inputs.folder(2, each))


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
    search_commands(inputs, page)
