import numpy as np
import torch

from gpubof.core.records import Images
from gpubof.ops.backends import form_of
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.saliency.base import SaliencyModel, Shape, by_shape

# Level 2, the finest that is read, as if the image were 512 pixels long. Its short side is rounded,
# so that a batch has few shapes.
_LONG_SIDE, _SIDE_STEP = 128, 16


class IttiKoch(SaliencyModel):
    """Itti, Koch and Niebur's saliency (1998).

    It is the centre-surround contrast of intensity, colour opponency and four orientations.
    """

    def maps(self, images: Images, context: Context = DEFAULT_CONTEXT) -> list[torch.Tensor]:
        form = form_of("itti_koch", images.device, context.backend)

        def work(indices: list[int], shape: Shape) -> list[torch.Tensor]:
            return form.maps([images.rgb(index) for index in indices], shape)

        steps = images.sizes / images.sizes.max(1, keepdims=True) * (_LONG_SIDE / _SIDE_STEP)
        return by_shape(images, np.maximum(steps.round(), 1).astype(int) * _SIDE_STEP, work)
