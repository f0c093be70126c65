"""Completing a scan from one or three drawn slices of an organ, beside outline interpolation and SAM 2.1's video mode.

Of an organ's n slices, those at int((i + 0.5) / k * n) are drawn. The DSC is over the whole volume.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from benchmarks.common import add_checkpoint, argument_parser, print_table, yardstick
from monai_fss import Segmenter
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.sources import find_images
from monai_fss.io.images.reading import Scan, read_image
from monai_fss.io.masks.reading import read_mask

ORGANS = {
    "abdomen_mr": {1: "liver", 2: "right kidney", 3: "left kidney", 4: "spleen"},
    "abdomen_ct": {1: "spleen", 2: "right kidney", 3: "left kidney", 6: "liver"},
    "heart_mr": {1: "myocardium", 2: "left ventricle", 3: "right ventricle"},
}
SAM_MODEL = "facebook/sam2.1-hiera-tiny"

Method = Callable[[Scan, np.ndarray], np.ndarray]  # from a (D, H, W) boolean drawing to the mask


def draw(truth: np.ndarray, count: int) -> np.ndarray:
    """Keep ``count`` evenly spread slices of a (D, H, W) boolean mask."""
    shown, drawn = np.flatnonzero(truth.any((1, 2))), np.zeros_like(truth)
    chosen = shown[[int((index + 0.5) / count * len(shown)) for index in range(count)]]
    drawn[chosen] = truth[chosen]
    return drawn


def ours(segmenter: Segmenter, scan: Scan, drawn: np.ndarray) -> np.ndarray:
    return segmenter.pipeline(scan, scan.geometry.to_source(drawn)).slices > 0


def interpolation(scan: Scan, drawn: np.ndarray) -> np.ndarray:
    """Interpolate the outlines' signed distance maps between the drawn slices. Beyond them there is nothing."""
    mask, edt = drawn.copy(), ndimage.distance_transform_edt
    for low, high in pairwise(np.flatnonzero(drawn.any((1, 2)))):
        below, above = (edt(drawn[index]) - edt(~drawn[index]) for index in (low, high))
        mask[low : high + 1] = np.linspace(below, above, high - low + 1) > 0
    return mask


@cache
def load_sam() -> tuple[Any, Any]:
    """Needs the `benchmarks` extra; the first call downloads 156 MB."""
    from transformers import Sam2VideoModel, Sam2VideoProcessor

    model = Sam2VideoModel.from_pretrained(SAM_MODEL, use_kernels=False)
    return model.eval(), Sam2VideoProcessor.from_pretrained(SAM_MODEL)


@torch.inference_mode()
def sam_video(scan: Scan, drawn: np.ndarray) -> np.ndarray:
    """Give SAM the drawn slices as mask prompts. Past the outer ones, it stops at its first empty slice."""
    (model, processor), mask = load_sam(), drawn.copy()
    indices = np.flatnonzero(drawn.any((1, 2))).tolist()
    session = processor.init_video_session(video=list(np.broadcast_to(scan.pixels, (*drawn.shape, 3)).copy()))
    for index in indices:
        processor.add_inputs_to_inference_session(session, index, obj_ids=1, input_masks=drawn[index])
        model(inference_session=session, frame_idx=index)
    for reverse in (False, True):
        for output in model.propagate_in_video_iterator(session, start_frame_idx=indices[0], reverse=reverse):
            if (index := output.frame_idx) not in indices:
                mask[index] = processor.post_process_masks([output.pred_masks], [drawn.shape[1:]])[0][0, 0]
            if not mask[index].any() and not indices[0] < index < indices[-1]:
                break
    return mask


def measure(method: Method, scan: Scan, truth: np.ndarray, count: int) -> tuple[float, float]:
    """Return the DSC and the seconds that it took."""
    drawn, start = draw(truth, count), time.perf_counter()
    mask = method(scan, drawn)
    return 2 * np.count_nonzero(mask & truth) / (mask.sum() + truth.sum()), time.perf_counter() - start


def print_results(results: dict[tuple[str, str], list[Any]], columns: Sequence[str]) -> None:
    """Each of ``results`` holds a (DSC, seconds) for each case and column."""
    means = {organ: np.mean(cases, 0) for organ, cases in results.items()}
    rows = [[*organ, len(results[organ]), *mean[:, 0]] for organ, mean in means.items()]
    print_table(["set", "organ", "cases", *columns], [*rows, ["mean", "", "", *np.mean([*means.values()], 0)[:, 0]]])
    unit = yardstick()
    print_table(
        ["time in F", "organ", *columns],
        ([*organ, *(f"{seconds / unit:.1f}" for seconds in mean[:, 1])] for organ, mean in means.items()),
    )


def main() -> None:
    parser = add_checkpoint(argument_parser(__doc__))
    parser.add_argument("--sets", nargs="+", choices=ORGANS, default=list(ORGANS))
    parser.add_argument("--cases", type=int, help="only the first few of each set")
    parser.add_argument("--values", type=int, nargs="+", help="only the organs with these mask values")
    parser.add_argument("--slices", type=int, nargs="+", default=[1, 3], help="how many are drawn")
    parser.add_argument("--sam", action="store_true", help="also run SAM 2.1 tiny, which takes minutes an organ")
    options = parser.parse_args()
    segmenter = Segmenter(checkpoint=options.checkpoint)
    methods: dict[str, Method] = {"monai-fss": partial(ours, segmenter), "interpolation": interpolation}
    segmenter.pipeline.network.encode(torch.zeros(1, 3, 224, 224).to(segmenter.pipeline.device))  # loads it
    if options.sam:
        methods["SAM 2.1"] = sam_video
        load_sam()
    runs = {f"{name}, {count}": (method, count) for name, method in methods.items() for count in options.slices}
    results = defaultdict(list)
    for name in options.sets:
        images = find_images(options.data / name / "images").sources[: options.cases]
        for image, mask in pair_masks(images, options.data / name / "masks").pairs.items():
            scan = read_image(image)
            labels = read_mask(mask, scan.geometry)
            for value, organ in ORGANS[name].items():
                if value in (options.values or [value]):
                    scores = [measure(method, scan, labels == value, count) for method, count in runs.values()]
                    results[name, organ].append(scores)
    print_results(results, list(runs))


if __name__ == "__main__":
    main()
