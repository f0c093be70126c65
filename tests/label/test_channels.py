"""An image of several channels is one sample."""

import json

import numpy as np
import SimpleITK

from monai_fss.io.images.reading import read_image
from monai_fss.label.export import export_labels
from monai_fss.label.outgoing import write_view
from monai_fss.label.store import LabelStore
from monai_fss.label.uploads import add_image
from monai_fss.support.files import list_folder
from tests.channels import phantom, save, save_apart
from tests.label.scenes import store_label

NAME = "x_0000.nii.gz"


def test_it_is_viewed_labelled_and_exported_whole(tmp_path):
    voxels, mask = phantom(0, 4)
    parts = save_apart(studies := tmp_path / "studies", "x", voxels)
    (studies / "dataset.json").write_text(json.dumps({"channel_names": dict(enumerate("abcd"))}))
    store = LabelStore(studies)
    assert list(store.sources) == [NAME]

    write_view(store.sources[NAME], view := tmp_path / "view.nrrd")
    shown, first = SimpleITK.ReadImage(view), SimpleITK.ReadImage(parts[0])
    assert shown.GetNumberOfComponentsPerPixel() == 3
    assert np.allclose(*(each.TransformIndexToPhysicalPoint((5, 9, 1)) for each in (shown, first)))
    assert np.array_equal(read_image(view).pixels, read_image(parts[0]).pixels)
    assert add_image(store, "x_0000", parts[0]) == NAME

    store_label(store, NAME, mask.T)
    export_labels(studies, tmp_path / "support")
    assert [load().channels for load in list_folder(tmp_path / "support").loaders.values()] == [tuple("abcd")]

    save(parts[3], phantom(1, 4)[0][..., 3])
    store.refresh()
    assert not store.final
