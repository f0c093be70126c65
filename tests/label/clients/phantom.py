"""A body that is defined in the patient's RAS millimetres, so that it is the truth on any grid that a client has.

Nothing in it is symmetric: a mask or a click that is mirrored along any axis misses.
"""

import nibabel
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from pydicom import uid

from tests.io.builders import dataset, save_dicom, save_nifti
from tests.masks import dice

# The values are not places, and the names are not in the alphabet's order. Clients number labels in both ways.
LABELS = {100: "tumour", 200: "cyst"}
LABELS_OPTION = ",".join(f"{value}={name}" for value, name in LABELS.items())
CENTRES = {"tumour": (27, -11, 39), "cyst": (-2, -33, 21), "nodule": (-2, -6, 21)}  # no label covers the nodule
RADII = {"tumour": (12, 10, 11), "cyst": (10, 9, 11), "nodule": (7, 7, 5)}
HOUNSFIELD = {"tumour": 300, "cyst": -150, "nodule": 110}
SHAPE, SPACING, MIDDLE = (64, 48, 6), (1.1, 1.3, 6), (12, -20, 30)  # few slices, since each is slow to learn
AXES = {
    "lps": np.diag([-1, -1, 1]),
    "las": np.diag([-1, 1, 1]),
    "feet first": np.diag([1, -1, -1]),
    "oblique": euler2mat(0.4, 0.2, 0.1) @ np.diag([-1, -1, 1]),
    "sagittal": np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]),
}


def affine_of(axes):
    matrix = AXES[axes] * SPACING
    return from_matvec(matrix, MIDDLE - matrix @ (np.array(SHAPE) - 1) / 2)


def places_of(affine, shape=SHAPE):
    """Where each voxel (i, j, k) is."""
    return apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def inside(name, places):
    return np.linalg.norm((places - CENTRES[name]) / RADII[name], axis=-1) < 1


def truth(places):
    return sum(value * inside(name, places) for value, name in LABELS.items()).astype(np.uint8)


def overlap(name, mask, places):
    return dice(mask, inside(name, places))


def nearest(point, places):
    """The index of the voxel at a point."""
    return np.unravel_index(np.linalg.norm(places - point, axis=-1).argmin(), places.shape[:-1])


def scan(places, seed=0):
    values = np.select([inside(name, places) for name in HOUNSFIELD], list(HOUNSFIELD.values()), 30)
    return np.random.default_rng(seed).normal(values, 8).astype(np.int16)


def write_nifti(path, axes, content=scan):
    return save_nifti(path, content(places_of(affine_of(axes))), affine_of(axes))


def read_nifti(path):
    """A file's voxels, and where they are."""
    image = nibabel.load(path)
    return np.asarray(image.dataobj), places_of(image.affine, image.shape)


def write_support(folder):
    """Two slices, through the middles of the cyst and of the tumour."""
    affine = affine_of("lps") @ from_matvec(np.diag([1, 1, 3]), (0, 0, 1))
    places = places_of(affine, (*SHAPE[:2], 2))
    save_nifti(folder / "images/case.nii.gz", scan(places, seed=1), affine)
    save_nifti(folder / "masks/case.nii.gz", truth(places), affine)
    return folder


def write_series(folder, axes, study):
    """A CT series, the only one of its study. Its instance numbers fall along the slices' normal."""
    to_lps = np.diag([-1, -1, 1, 1]) @ affine_of(axes)
    for index, values in enumerate(scan(places_of(affine_of(axes))).T):
        content = dataset(
            np.ascontiguousarray(values),
            sop_class=uid.CTImageStorage,
            Modality="CT",
            StudyInstanceUID=study,
            SeriesInstanceUID=f"{study}.1",
            FrameOfReferenceUID=f"{study}.2",
            StudyID="1",
            StudyDate="20200101",
            StudyTime="120000",
            SeriesNumber=1,
            InstanceNumber=SHAPE[2] - index,
            ImagePositionPatient=apply_affine(to_lps, (0, 0, index)).round(4).tolist(),
            ImageOrientationPatient=(to_lps[:3, :2] / SPACING[:2]).T.round(6).ravel().tolist(),
            PixelSpacing=[SPACING[1], SPACING[0]],
            SliceThickness=SPACING[2],
            RescaleIntercept=0,
            RescaleSlope=1,
            WindowCenter=40,
            WindowWidth=400,
        )
        save_dicom(folder / f"{content.InstanceNumber}.dcm", content)
    return folder
