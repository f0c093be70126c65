"""Slicer's own logic against a real server. The object is found again by its brightness, whatever Slicer did to it."""

import shutil
from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import requests
import SimpleITK
from monailabel.client.client import MONAILabelClientException
from nibabel.eulerangles import euler2mat

from benchmarks.label_server import label_command, running
from monai_fss.io.geometry import Geometry
from monai_fss.label.grid import Grid
from monai_fss.label.incoming import read_prompts
from monai_fss.label.outgoing import write_nrrd
from tests.label import scenes
from tests.label.remote_slicer import REQUEST, Slicer, needs_slicer
from tests.label.scenes import ball, itk_array, scene
from tests.masks import dice, picture

pytestmark = [pytest.mark.slow, needs_slicer]

LABELS = ["disc", "square"]
VALUES, TRUTH = (array.T for array in ball())


def placed(matrix):
    return nibabel.affines.from_matvec(matrix * np.array([0.8, 0.8, 3]), [12, -7, 30])


LAS, LPS = placed(np.diag([-1, 1, 1])), placed(np.diag([-1, -1, 1]))
MIRRORED = LPS @ nibabel.affines.from_matvec(np.diag([1, 1, -1]), [0, 0, 7])
HEADERS = {  # qform, sform, their codes, and the unit
    "las.nii.gz": (LAS, LAS, 1, 1, "mm"),
    "oblique.nii": (*[placed(euler2mat(0.6, 0.05) @ np.diag([-1, 1, 1]))] * 2, 1, 1, "mm"),
    "no_codes.nii": (LAS, LAS, 0, 0, "mm"),
    "mirrored_forms.nii": (MIRRORED, LPS, 1, 2, "mm"),
    "sheared.nii": (LAS, placed(np.array([[-1, 0, 0], [0, 1, 0.002], [0, 0, 1]])), 1, 1, "mm"),
    "microns.nii": (LAS, LAS, 1, 1, "micron"),
}
FILES = [*HEADERS, "teem.nrrd"]
SERIES = ["series", "tilted", "uneven"]


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    scenes.write_kinds(folder)
    for name, (qform, sform, qform_code, sform_code, unit) in HEADERS.items():
        image = nibabel.Nifti1Image(VALUES, None)
        image.set_qform(qform, qform_code)
        image.set_sform(sform, sform_code)
        image.header.set_xyzt_units(unit)
        nibabel.save(nibabel.Nifti1Image(VALUES, None, image.header), folder / name)
    for name in FILES[len(HEADERS) :]:
        SimpleITK.WriteImage(SimpleITK.ReadImage(str(folder / "las.nii.gz")), str(folder / name))
    return folder


@pytest.fixture(scope="module")
def server(studies):
    with running(label_command(studies, "--labels", ",".join(LABELS))) as server:
        yield server


def take(server, name, tag="final"):
    """Return a submitted label's file, and take it out again."""
    path = server.client.download_label(name, tag)
    requests.delete(f"{server.url}/datastore/label", params={"id": name, "tag": tag}).raise_for_status()
    return path


def assert_prompts_land(server, slicer, image_id, **options):
    truth = slicer.values > 500
    middle = np.argwhere(truth).mean(axis=0).round().astype(int)
    for clicks in ({"roi": slicer.roi(truth)}, {"foreground": [middle.tolist()], "roi": slicer.roi(truth)}):
        path, _ = server.client.infer("clicks", image_id, {**REQUEST, "label": "disc", **clicks}, **options)
        slicer.show(path, ["disc"])
        assert dice(slicer.mask, truth) > 0.75


def assert_label_lands(server, slicer, image_id, folder):
    slicer.draw(slicer.values > 500, folder)
    for suffix in (".nii.gz", ".nrrd", ".seg.nrrd"):
        path, _, params = slicer.save_label(folder / f"label{suffix}")
        server.client.save_label(image_id, path, "review", params)  # read as a final one is, but not slowly learnt
        stored = take(server, image_id, "review")
        assert np.array_equal(nibabel.load(stored).get_fdata(), TRUTH)
    return stored


@pytest.mark.parametrize("axes", list(permutations(range(3))))
def test_a_click_is_on_the_voxel_that_slicer_shows_in_every_orientation(axes, tmp_path):
    numbers = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)
    for signs in product((1, -1), repeat=3):
        geometry = Geometry(numbers.shape, True, placed(np.eye(3)[:, axes] * signs))
        slices, grid = geometry.upright(numbers), Grid.of_view(geometry)
        write_nrrd(grid.voxels(slices), grid, tmp_path / "view.nrrd", compress=False)
        (click,) = read_prompts({"foreground": [[1, 3, 0]]}, grid).foreground
        assert slices[click] == Slicer(tmp_path / "view.nrrd", []).values[1, 3, 0]
        assert np.array_equal(grid.slices(grid.voxels(slices)), slices)


@pytest.mark.parametrize("name", FILES + SERIES)
def test_a_volume_from_the_server(server, name, tmp_path):
    slicer = Slicer(requests.get(f"{server.url}/datastore/image/info", params={"image": name}).json()["path"], LABELS)
    assert_prompts_land(server, slicer, name)
    stored = assert_label_lands(server, slicer, name, tmp_path)
    slicer.draw(slicer.values < 500, tmp_path)
    slicer.show(stored, LABELS)
    assert np.array_equal(slicer.mask, slicer.values > 500)


@pytest.mark.parametrize("name", FILES)
def test_a_volume_of_the_studies_opened_by_hand(server, studies, name, tmp_path):
    slicer, node_name = Slicer(studies / name, LABELS), name.partition(".")[0]
    upload = slicer.save_volume(tmp_path / "upload.nii.gz")
    assert_prompts_land(server, slicer, node_name, session_id=server.client.create_session(upload)["session_id"])
    assert server.client.upload_image(upload, node_name) == {"image": name}
    assert_prompts_land(server, slicer, node_name)
    assert_label_lands(server, slicer, node_name, tmp_path)


@pytest.mark.parametrize("name", ["las.nii.gz", "mirrored_forms.nii"])
def test_a_script_clicks_in_the_voxels_of_the_mask_that_it_gets(server, name):
    path, _ = server.client.infer("clicks", name, {"roi": [28, 48, 4, 22, 0, 5], "foreground": [[38, 13, 1]]})
    assert dice(nibabel.load(path).get_fdata(), TRUTH) > 0.75


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd"])
def test_an_empty_label(server, studies, suffix, tmp_path):
    server.client.save_label("las.nii.gz", *Slicer(studies / "las.nii.gz", LABELS).save_label(tmp_path / f"l{suffix}"))
    assert np.array_equal(itk_array(take(server, "las.nii.gz")), np.zeros_like(TRUTH.T))


@pytest.mark.parametrize(("orientation", "suffix"), [(1, ".nii.gz"), (2, ".nrrd"), (3, ".seg.nrrd"), (6, ".nii.gz")])
def test_a_photograph_opened_by_hand(server, studies, orientation, suffix, tmp_path):
    (pixels, truth), name = scene(orientation), f"photo{orientation}"
    path = scenes.write_turned(studies / f"{name}.jpg", pixels, orientation, dpi=(300, 300))
    # This build of Slicer has no JPEG reader. The application has ITK's.
    SimpleITK.WriteImage(SimpleITK.JoinSeries(SimpleITK.ReadImage(path)), str(tmp_path / "read.nrrd"))
    slicer = Slicer(tmp_path / "read.nrrd", LABELS)
    seen = np.choose(slicer.values.argmax(axis=-1), [1, 0, 2])
    assert server.client.upload_image(slicer.save_volume(tmp_path / f"upload{suffix}"), name) == {
        "image": f"{name}.jpg"
    }

    path, _ = server.client.infer("clicks", name, {**REQUEST, "label": "disc", "roi": slicer.roi(seen == 1)})
    slicer.show(path, ["disc"])
    assert dice(slicer.mask, seen == 1) > 0.85
    slicer.draw(seen, tmp_path)
    for image_id in (name, f"{name}.jpg"):
        server.client.save_label(image_id, *slicer.save_label(tmp_path / f"label{suffix}"))
        assert (picture(take(server, f"{name}.jpg")) == truth).mean() > 0.99


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd"])
def test_a_series_under_slicers_name_for_it(server, studies, suffix, tmp_path):
    slicer, name = Slicer(shutil.copy(studies / "volume.nii.gz", tmp_path), LABELS), "3: T2 w/o contrast"
    upload = slicer.save_volume(tmp_path / f"upload{suffix}")
    added = server.client.upload_image(upload, name)["image"]
    assert added == f"3_ T2 w_o contrast{suffix.removeprefix('.seg')}"
    assert server.client.upload_image(upload, name) == {"image": added}
    assert_prompts_land(server, slicer, name)
    slicer.draw(slicer.values > 500, tmp_path)
    server.client.save_label(name, *slicer.save_label(tmp_path / f"label{suffix}"))
    assert np.array_equal(itk_array(take(server, added)), itk_array(studies / added) > 500)

    nibabel.save(nibabel.Nifti1Image(np.roll(VALUES, 1, 0), LAS), tmp_path / "other.nii.gz")
    with pytest.raises(MONAILabelClientException, match="already another image"):
        server.client.upload_image(str(tmp_path / "other.nii.gz"), name)
    (studies / added).unlink()
