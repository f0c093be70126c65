"""Two cases as each program saves them. The first shows a liver and a tumour, and the second only a tumour."""

import json

import highdicom
import nibabel
import nrrd
import numpy as np
import pydicom
from PIL import Image
from pycocotools import mask as codec
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from monai_fss.data import read_geometry
from tests.io.builders import ct_volume, dataset, photograph, save, save_dicom, save_nifti, save_series

CT = ct_volume()
# The grid of `save_series`.
AFFINE = np.array([[-0.7, 0, 0, 10], [0, -0.8, 0, -20], [0, 0, 1.1, 30], [0, 0, 0, 1]])
CORNERS = {"liver": (3, 4, 11, 15), "tumour": (14, 6, 19, 10)}  # left, top, right, bottom, all inside
CASES = {"case_1": ("liver", "tumour"), "case_2": ("tumour",)}


def region(name, is_volume=True):
    left, top, right, bottom = CORNERS[name]
    mask = np.zeros(CT.shape, bool)
    mask[2:6, top : bottom + 1, left : right + 1] = True
    return mask if is_volume else mask[2]


def label_map(values, is_volume=True):
    """From {name: value}."""
    return sum(value * region(name, is_volume) for name, value in values.items()).astype(np.uint8)


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def volume(path, voxels=CT):
    return save_nifti(path, voxels.T.astype(np.int16), AFFINE)


def picture(path):
    return save(path, photograph(*CT.shape[1:]))


def item(**attributes):
    result = Dataset()
    result.update(attributes)
    return result


def decathlon(root, channel="", labels=None):
    for case, names in CASES.items():
        volume(root / f"imagesTr/{case}{channel}.nii.gz")
        volume(root / f"labelsTr/{case}.nii.gz", label_map({name: 7 if name == "liver" else 40 for name in names}))
    write_json(root / "dataset.json", {"labels": labels or {"0": "background", "7": "liver", "40": "tumour"}})


def nnunet(root):
    decathlon(root, "_0000", {"background": 0, "liver": 7, "tumour": 40})


def class_files(root, image="{}/ct.nii.gz", mask="{}/segmentations/{}.nii.gz"):
    for case, names in CASES.items():
        volume(root / image.format(case))
        for name in ("aorta", "liver", "rib_left_10", "tumour"):
            volume(root / mask.format(case, name), region(name) if name in names else 0 * CT)


def class_files_in_masks(root):
    class_files(root, "images/{}.nii.gz", "masks/{}/{}.nii.gz")


def labelme_file(path, shapes, image="gone.png"):
    height, width = CT.shape[1:]
    return write_json(path, {"shapes": shapes, "imagePath": image, "imageHeight": height, "imageWidth": width})


def rectangle(name, label=None):
    return {"label": label or name, "shape_type": "rectangle", "points": np.reshape(CORNERS[name], (2, 2)).tolist()}


def labelme(root, image="{}.png", mask="{}.json"):
    for case, names in CASES.items():
        picture(root / image.format(case))
        labelme_file(
            root / mask.format(case), [rectangle(name, name.title() if len(names) == 1 else name) for name in names]
        )


def labelme_apart(root):
    labelme(root, "images/{}.png", "labels/{}.json")


def coco_file(path, outlines):
    """From {image's name: [(category's name, outline)]}."""
    ids = {"things": 0, "tumour": 3, "liver": 90}
    size = dict(zip(("height", "width"), CT.shape[1:], strict=True))
    objects = [
        {"image_id": number, "category_id": ids[name], "segmentation": outline}
        for number, each in enumerate(outlines.values())
        for name, outline in each
    ]
    images = [{"id": number, "file_name": name, **size} for number, name in enumerate(outlines)]
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    return write_json(path, {"images": images, "categories": categories, "annotations": objects})


def packed(mask):
    run = codec.encode(np.asfortranarray(mask, np.uint8))
    return {"size": run["size"], "counts": run["counts"].decode()}


def coco_polygon(name):
    left, top, right, bottom = np.add(CORNERS[name], (0, 0, 1, 1)).tolist()
    return [[left, top, right, top, right, bottom, left, bottom]]


def roboflow(root):
    for split, (case, names) in zip(("train", "valid"), CASES.items(), strict=True):
        picture(root / split / f"{case}.png")
        coco_file(root / split / "_annotations.coco.json", {f"{case}.png": [(n, coco_polygon(n)) for n in names]})


def coco(root):
    outlines = {f"{case}.png": [(n, packed(region(n, False))) for n in names] for case, names in CASES.items()}
    for name in outlines:
        picture(root / "val2017" / name)
    for kind in ("instances", "person_keypoints"):
        coco_file(root / f"annotations/{kind}_val2017.json", outlines)
    write_json(root / "annotations/captions_val2017.json", {"images": [], "annotations": [{"caption": "a liver"}]})


def cvat(root):
    colours = np.array([(9, 9, 9), (250, 50, 83), (61, 245, 61)], np.uint8)
    for case, names in CASES.items():
        picture(root / f"JPEGImages/{case}.png")
        labels = label_map({name: 1 + (name == "liver") for name in names}, False)
        save(root / f"SegmentationClass/{case}.png", colours[labels])
        save(root / f"SegmentationObject/{case}.png", colours[::-1][labels])
    lines = ["# label:color_rgb:parts:actions", "background:9,9,9::", "liver:61,245,61::", "tumour:250,50,83::"]
    (root / "labelmap.txt").write_text("\r\n".join(lines))


def indexed(path, labels):
    image = Image.fromarray(labels)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [0, 0, 128] * 252 + [224, 224, 192])
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def voc(root):
    for case, names in CASES.items():
        picture(root / f"JPEGImages/{case}.png")
        labels = label_map({name: 1 + (name == "tumour") for name in names}, False)
        labels[0] = 255
        indexed(root / f"SegmentationClass/{case}.png", labels)
        picture(root / f"SegmentationClassVisualization/{case}.jpg")
    (root / "Annotations").mkdir()
    (root / "Annotations/other.xml").write_text("<annotation><object/></annotation>")
    (root / "class_names.txt").write_text("_background_\nliver\ntumour")


def outline(corners):
    """(column, row) round the outside of some pixels."""
    left, top, right, bottom = np.add(corners, (-0.5, -0.5, 0.5, 0.5))
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def rtstruct_file(path, files, regions, refers=True, kind="CLOSED_PLANAR"):
    """From {name: [(slice, points as (column, row))]}."""
    slices = [pydicom.dcmread(file) for file in files]

    def contour(index, points):
        image = slices[index]
        steps = np.reshape(image.ImageOrientationPatient, (2, 3)) * np.array(image.PixelSpacing)[::-1, None]
        places = np.array(image.ImagePositionPatient) + points @ steps
        return item(
            ContourGeometricType=kind if len(points) > 1 else "POINT",
            ContourData=places.round(3).ravel().tolist(),
            ContourImageSequence=[item(ReferencedSOPInstanceUID=image.SOPInstanceUID)] * refers,
        )

    content = dataset(np.zeros((1, 1), np.uint8), sop_class=uid.RTStructureSetStorage)
    del content.Rows, content.Columns, content.PixelData
    space = slices[0].FrameOfReferenceUID
    content.StructureSetROISequence = [
        item(ROINumber=10 - place, ROIName=name, ReferencedFrameOfReferenceUID=space)
        for place, name in enumerate(regions)
    ]
    content.ROIContourSequence = [
        item(ReferencedROINumber=10 - place, ContourSequence=[contour(*each) for each in contours])
        for place, contours in enumerate(regions.values())
    ][::-1]
    return save_dicom(path, content)


def rtstruct(root, refers=True):
    for number, (case, names) in enumerate(CASES.items()):
        files = save_series(root / case, CT, FrameOfReferenceUID=f"2.25.{7 + number}")
        regions = {name: [(index, outline(CORNERS[name])) for index in range(2, 6)] for name in names}
        rtstruct_file(root / f"plans/RS{number}", files, {"isocentre": [(0, np.ones((1, 2)))], **regions}, refers)


def rtstruct_by_space(root):
    rtstruct(root, refers=False)


def seg_file(path, files, pixels, names, kind="BINARY", **options):
    tissue = Code("85756007", "SCT", "Tissue")
    segments = [highdicom.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate(names, 1)]
    sources = [pydicom.dcmread(file) for file in files]
    blank = ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime")
    for source in sources:
        source.update(dict.fromkeys(blank))
    identity = (highdicom.UID(), 1, highdicom.UID(), 1, "maker", "model", "1", "1")
    return save_dicom(path, highdicom.seg.Segmentation(sources, pixels, kind, segments, *identity, **options))


def seg(root):
    for case, names in CASES.items():
        labels = label_map({name: value for value, name in enumerate(names, 1)})
        seg_file(root / f"{case}_outlines.dcm", save_series(root / case, CT), labels, names)


def slicer_file(path, segments, start=(0, 0, 0)):
    """From {name: mask}, a layer for each, cropped from the (slice, row, column) `start`."""
    to_lps = np.diag([-1, -1, 1, 1]) @ AFFINE
    header = {
        "space": "left-posterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": np.vstack([[np.nan] * 3, to_lps[:3, :3].T]),
        "space origin": (to_lps @ [*start[::-1], 1])[:3],
    }
    for layer, name in enumerate(segments):
        header |= {f"Segment{layer}_Name": name, f"Segment{layer}_Layer": layer, f"Segment{layer}_LabelValue": 1}
    layers = np.array([mask[start[0] :, start[1] :, start[2] :].T for mask in segments.values()], np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    nrrd.write(str(path), layers, header)
    return path


def slicer(root, image="images/{}.nii.gz", mask="masks/{}.seg.nrrd"):
    for case, names in CASES.items():
        volume(root / image.format(case))
        slicer_file(root / mask.format(case), {name: region(name) for name in names}, (1, 2, 3))


def slicer_scenes(root):
    slicer(root, "{}/ct.nii.gz", "{}/Segmentation.seg.nrrd")


def slicer_with_series(root):
    for case, names in CASES.items():
        save_series(root / case / "CT", CT)
        assert np.allclose(read_geometry(root / case / "CT").affine, AFFINE)
        slicer_file(root / case / "organs.seg.nrrd", {name: region(name) for name in names})


def counted(names, is_volume=True):
    return label_map({name: 1 + (name == "tumour") for name in names}, is_volume)


def nnunet_elsewhere(root):
    cases = {case: {"images": [f"scans/{case}_ct.nii.gz"], "label": f"drawn/{case}_r.nii.gz"} for case in CASES}
    for case, names in CASES.items():
        volume(root / cases[case]["images"][0])
        volume(root / cases[case]["label"], counted(names))
    write_json(root / "dataset.json", {"labels": {"background": 0, "liver": 1, "tumour": 2}, "dataset": cases})


def class_files_with_byproducts(root):
    class_files(root)
    for case, names in CASES.items():
        volume(root / case / "combined_labels.nii.gz", counted(names))
        picture(root / case / "segmentations/preview_total.png")
        write_json(root / case / "segmentations/statistics.json", {"liver": {"volume": 1}})


def class_files_in_any_folder(root):
    class_files(root, mask="{}/output/{}.nii.gz")


def class_files_beside_their_image(root):
    class_files(root, mask="{}/{}.nii.gz")


def class_files_apart(root):
    class_files(root, "ct/{}.nii.gz", "segmentations/{}/{}.nii.gz")


def class_files_with_series(root):
    class_files(root)
    for case in CASES:
        (root / case / "ct.nii.gz").unlink()
        save_series(root / case / "dicom", CT)


def label_table(root):
    rows = (f'<Label Key="{key}" Red="1"><![CDATA[{name}]]></Label>' for key, name in enumerate(CORNERS, 1))
    table = f"<CaretExtension><LabelTable>{''.join(rows)}</LabelTable></CaretExtension>"
    for case, names in CASES.items():
        volume(root / f"{case}.nii.gz")
        mask = nibabel.Nifti1Image(counted(names).T, AFFINE)
        mask.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, table.encode()))
        nibabel.save(mask, root / f"{case}_seg.nii.gz")


def labelme_with_exports(root):
    labelme(root)
    for case, names in CASES.items():
        indexed(root / f"{case}_json/label.png", counted(names, False))
        for name in ("img.png", "label_viz.png"):
            picture(root / f"{case}_json" / name)
        (root / f"{case}_json/label_names.txt").write_text("_background_\nliver\ntumour\n")


def cvat_renamed(root):
    cvat(root)
    (root / "JPEGImages").rename(root / "images")
    (root / "SegmentationClass").rename(root / "masks")


def camvid(root):
    for case, names in CASES.items():
        picture(root / f"default/{case}.png")
        indexed(root / f"defaultannot/{case}.png", counted(names, False))
    (root / "label_colors.txt").write_text("0 0 0 background\n0 128 0 tumour\n128 0 0 liver\n")


def roboflow_masks(root):
    for case, names in CASES.items():
        picture(root / f"{case}.jpg")
        save(root / f"{case}_mask.png", counted(names, False))
    (root / "_classes.csv").write_text("Pixel Value, Class\n0, background\n1, liver\n2, tumour\n")


def slicer_beside_images(root):
    slicer(root, "{}.nii.gz", "{}.seg.nrrd")


def slicer_with_byproducts(root):
    slicer_scenes(root)
    for case, names in CASES.items():
        volume(root / case / "Segmentation-label.nii.gz", counted(names))
        picture(root / case / "Scene.png")
        (root / case / "Scene.mrml").write_text("<MRML/>")


LAYOUTS = [
    *(nnunet_elsewhere, class_files_with_byproducts, class_files_in_any_folder, class_files_beside_their_image),
    *(class_files_apart, class_files_with_series, label_table, labelme_with_exports, cvat_renamed, camvid),
    *(roboflow_masks, slicer_beside_images, slicer_with_byproducts),
    *(decathlon, nnunet, class_files, class_files_in_masks, labelme, labelme_apart, roboflow, coco, cvat, voc),
    *(rtstruct, rtstruct_by_space, seg, slicer, slicer_scenes, slicer_with_series),
]
