"""The server's side of the page, without a server."""

import io
import shutil
import threading
from types import SimpleNamespace

import nrrd
import numpy as np
import pytest
from PIL import Image

from monai_fss.errors import InputError
from monai_fss.io.images.reading import read_image
from monai_fss.io.masks.reading import read_mask
from monai_fss.label.datastore import StudiesDatastore
from monai_fss.label.grid import as_offered
from monai_fss.label.next_sample import LeastConfidentOrder
from monai_fss.label.page.display import describe, encode_slices, upright_grid
from monai_fss.label.page.drafts import Drafts
from monai_fss.label.page.files import ReportFiles
from monai_fss.label.page.rest import OUTPUT
from monai_fss.label.store import LabelStore, NotFoundError
from monai_fss.label.turns import Turns
from tests.label.scenes import save, scene, store_label, write_kinds, write_scenes

KINDS = ["scene.png", "upside down.jpg", "no codes.nii", "series", "tilted", "uneven", "volume.nii.gz"]


@pytest.mark.parametrize("name", KINDS)
def test_what_is_drawn_on_the_slices_is_stored_on_those_voxels_and_comes_back(name, tmp_path):
    write_kinds(tmp_path)
    datastore = StudiesDatastore(store := LabelStore(tmp_path), {3: "dark", 7: "bright"}, tmp_path)
    scan = read_image(store.sources[name])
    slices = [np.atleast_3d(Image.open(io.BytesIO(each))) for each in encode_slices(scan.pixels, scan.geometry)[0]]
    drawn, facts = np.uint8(2) * (np.stack(slices)[..., 0] > 150), describe(scan.geometry)
    header = {"space": "left-posterior-superior", "space directions": facts["directions"]}
    nrrd.write(sent := str(tmp_path / ".sent.nrrd"), drawn.T, {**header, "space origin": facts["origin"]})
    datastore.save_label(name, sent, "final", {"upright": True, "label_info": [{"name": "dark"}, {"name": "bright"}]})
    assert drawn.any() and drawn.shape == (facts["depth"], facts["height"], facts["width"])
    assert np.array_equal(read_mask(store.final[name], as_offered(scan.geometry)), 7 * (scan.pixels[..., 0] > 150))
    datastore.write_version(name, *store.versions(name), upright_grid(scan.geometry), back := tmp_path / ".back.nrrd")
    assert np.array_equal(nrrd.read(str(back))[0].T, drawn)


def test_a_replaced_image_gets_none_of_the_drafts_and_versions_of_its_namesake(tmp_path):
    masks, name = write_scenes(tmp_path, 1), "scene_0.png"
    datastore = StudiesDatastore(store := LabelStore(tmp_path), {1: "disc", 2: "square"}, tmp_path)
    for mask in (masks[name], masks[name] == 1):
        store_label(store, name, mask)
    (drafts := Drafts(store)).save(name, "a" * 8, "one", {"mask": []})
    key = datastore.key(name)
    assert len(store.versions(name)) == 2 and len(drafts.all()) == 1
    save(tmp_path / name, scene(5)[0])
    with pytest.raises(InputError, match="was replaced"):
        datastore.checked_name(name, key)
    assert not (store.versions(name) or drafts.of(name) or drafts.all())


def test_a_copy_of_an_image_in_another_folder_has_another_key(tmp_path):
    write_scenes(tmp_path / "one", 1)
    folders = tmp_path / "one", shutil.copytree(tmp_path / "one", tmp_path / "other")
    assert len({StudiesDatastore(LabelStore(each), {}, tmp_path).key("scene_0.png") for each in folders}) == 2


def test_drafts_are_removed_only_by_their_author_and_an_unreadable_one_is_left_alone(tmp_path):
    (name,) = write_scenes(tmp_path, 1)
    drafts = Drafts(LabelStore(tmp_path))
    for letter, author in ("a1", "b2"):
        drafts.save(name, letter * 8, author, {"by": author})
    (damaged := next(tmp_path.glob("labels/.drafts/*")) / f"{'c' * 8}.json").write_text('{"version": 1, "wo')
    drafts.remove(name, [letter * 8 for letter in "abc"], "1")
    assert [drafts.read(name, draft.id) for draft in drafts.of(name)] == [{"by": "2"}] and damaged.exists()
    with pytest.raises(InputError, match="hexadecimal"):
        drafts.save(name, "../labels", "1", {})


@pytest.mark.parametrize("labels", ["studies/labels", "elsewhere"])
def test_only_the_report_and_the_pictures_that_it_links_are_served(tmp_path, labels):
    write_scenes(tmp_path / "studies", 1)
    output = tmp_path / labels / OUTPUT
    for file in (output / "report.html", output / "notes.html", tmp_path / "studies/notes.txt", tmp_path / "other.png"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    save(output / "masks/scene_0.png", scene(0)[1])
    store = LabelStore(tmp_path / "studies", tmp_path / labels)
    assert list(store.sources) == ["scene_0.png"] and not store.labels
    files = ReportFiles(store, output)
    folder = files.address("report.html").removesuffix("report.html")
    assert files.find(f"{folder}report.html") == (output / "report.html", "text/html")
    images = folder + ("../../" if labels != "elsewhere" else "../../studies/")
    assert files.find(f"{images}scene_0.png") == (tmp_path / "studies/scene_0.png", "image/png")
    for address in (f"{folder}notes.html", f"{images}notes.txt", f"{images}../other.png", str(tmp_path / "other.png")):
        with pytest.raises(NotFoundError):
            files.find(address)


def test_the_least_confident_image_is_segmented_again_once_the_labels_have_changed():
    class Pipeline:
        support = SimpleNamespace(fingerprint="first")

        def __call__(self, image):
            segmented.append(image)
            if image == "damaged":
                raise InputError("cannot be read")
            return SimpleNamespace(confidence=confidences[image])

    segmented, confidences = [], {"a": 0.2, "b": 0.5, "c": 0.9}
    order, images = LeastConfidentOrder(Pipeline()), [*confidences, "damaged"]
    assert order.choose(images, []) == "a"
    Pipeline.support.fingerprint, confidences["a"] = "second", 0.8
    assert order.choose(images, []) == "b" and segmented[4:] == ["a", "b"]


def test_a_waiting_request_goes_before_the_next_step_of_background_work():
    turns, events = Turns(), []

    def request():
        with turns:
            events.append("request")

    with turns.in_background():
        (thread := threading.Thread(target=request)).start()
        while not turns._requests:
            thread.join(0.01)
        events.append("step")
        turns.give_way()
        events.append("step")
    assert events == ["step", "request", "step"]
