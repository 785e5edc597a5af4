"""Generated scenes, each photographed several times."""

from functools import cache

from PIL import Image
from support import texture


@cache
def view(scene, number):
    """A turned and shifted part of a scene, 128 pixels a side."""
    whole = Image.fromarray(texture(200, 200, seed=100 + scene))
    turned = whole.rotate(20 * number, Image.Resampling.BICUBIC)
    return turned.crop((30 + 6 * number, 36, 158 + 6 * number, 164))


def write_scenes(root, scenes=4, views=2, first=0):
    """Files such as `root/scene0/1.png`."""
    for scene in range(first, first + scenes):
        (root / f"scene{scene}").mkdir(parents=True)
        for number in range(views):
            view(scene, number).save(root / f"scene{scene}/{number}.png", compress_level=1)
    return root
