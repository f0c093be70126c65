"""Moving an outline onto the edge in the image's own pixels, where those are much finer than the logits."""

import numpy as np
from scipy import ndimage

FINER = 3  # times as many pixels along a side as the logits, from which the image is consulted
BLOCK = 12  # logits along the side of the part of an outline that is judged as one
SURE = 3.0  # a logit beyond which a pixel is an example of its side
CLEAR = (3.0, 6.0)  # how many spreads apart the two sides' colours lie, from where they count to where they do in full
PULL = 6.0  # in logits, so that an outline moves by a logit or two and no further
EXAMPLES = 32  # pixels along a block's side from which its colours are taken


def edge_pull(logits: np.ndarray, pixels: np.ndarray) -> np.ndarray | None:
    """Return what to add to a block's (H, W) enlarged logits, given its (H, W, C) pixels.

    A soft or textured edge adds nothing, and keeps the network's outline.
    """
    step = max(len(logits) // EXAMPLES, 1)
    some, colours = logits[::step, ::step], pixels[::step, ::step].astype(np.float32)
    inside, outside = colours[some > min(SURE, some.max() / 2)], colours[some < max(-SURE, some.min() / 2)]
    if min(len(inside), len(outside)) < 8:
        return None
    near, far = np.median(inside, axis=0), np.median(outside, axis=0)
    direction = (near - far) / (np.square(near - far).sum() + 1)
    spread = sum(np.median(np.abs((side - middle) @ direction)) for side, middle in ((inside, near), (outside, far)))
    weight = np.interp(
        (near - far) @ direction / (0.75 * spread + 1.5 * np.linalg.norm(direction) + 1e-6), CLEAR, (0, 1)
    )
    if not weight:
        return None
    place = ndimage.uniform_filter((pixels - (near + far) / 2) @ direction, 3)  # from -0.5 outside to 0.5 inside
    return weight * PULL * np.clip(4 * place, -1, 1)
