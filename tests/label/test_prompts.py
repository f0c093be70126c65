"""Clicks, boxes, label values and the choice of the next sample, without a network."""

import numpy as np
import pytest

from monai_fss.errors import InputError
from monai_fss.io.geometry import Geometry
from monai_fss.label.grid import Grid
from monai_fss.label.incoming import read_label, read_prompts
from monai_fss.label.next_sample import most_representative
from monai_fss.prompts.prompts import Prompts
from tests.label.scenes import HEIGHT, WIDTH, save, scene

GRID = Grid.of_file(Geometry((1, HEIGHT, WIDTH)))
PIXELS, TRUTH = scene(0)


def test_each_clients_prompts_are_read_alike():
    expected = Prompts(((0, 20, 10),), ((0, 40, 30),), (slice(0, 1), slice(6, 51), slice(5, 61)))
    assert (
        read_prompts({"foreground": [[10, 20]], "background": [[30, 40, 0]], "roi": [5, 6, 60, 50]}, GRID) == expected
    )
    ohif = {"points": [[30, 40, 0], [10.2, 19.7, 0]], "point_labels": [0, 1]}
    assert read_prompts({**ohif, "roi": [60, 5, 50, 6, 1, -1]}, GRID) == expected
    assert not read_prompts({"foreground": [], "roi": []}, GRID)


@pytest.mark.parametrize(
    ("labels", "drawn", "names", "stored"),
    [
        ({255: "object"}, (1, 1), [], (255, 255)),
        ({1: "mole"}, (255, 0), ["mole"], (1, 0)),
        ({255: "object"}, (1, 1), ["Segment_1"], (255, 255)),
        ({255: "object"}, (2, 0), ["object", "hair"], "segment hair"),
        ({128: "a", 255: "b"}, (255, 128), [], (255, 128)),
        ({128: "a", 255: "b"}, (2, 0), [], (255, 0)),
        ({128: "a", 255: "b"}, (1, 2), ["B", "A"], (255, 128)),
        ({128: "a", 255: "b"}, (7, 0), [], "values 7"),
        ({2: "a", 3: "b"}, (2, 0), [], "values or places"),
    ],
)
def test_a_files_values_become_the_labels_own(tmp_path, labels, drawn, names, stored):
    save(tmp_path / "label.png", np.uint8([0, *drawn])[TRUTH])
    arguments = tmp_path / "label.png", GRID, labels, {"label_info": [{"name": name} for name in names]}
    if isinstance(stored, str):
        with pytest.raises(InputError, match=stored):
            read_label(*arguments)
    else:
        assert np.array_equal(read_label(*arguments)[0], np.uint8([0, *stored])[TRUTH])


def test_the_next_sample_is_from_the_largest_group_without_a_label():
    groups = np.repeat([0, 1, 2], [12, 8, 1])
    looks = np.eye(3)[groups] + np.random.default_rng(0).normal(0, 0.02, (21, 3))
    assert groups[most_representative(looks, 21)] == 0
    assert groups[most_representative(np.vstack([looks, looks[:1]]), 21)] == 1
