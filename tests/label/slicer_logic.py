"""Loading, drawing on and saving a volume with 3D Slicer's own logic and no window.

A script for the older Python that slicer-core has wheels for. Tests reach it through `remote_slicer`.
"""

import os
import pickle
import sys
from contextlib import suppress

import numpy as np
import SimpleITK
import slicer
import vtk
from vtk.util import numpy_support


def new_scene():
    """A scene, the application's logic, which must be kept alive, and each module's logic by name."""
    scene, application, modules = slicer.vtkMRMLScene(), slicer.vtkSlicerApplicationLogic(), {}
    application.SetMRMLScene(scene)
    kinds = {"Colors": "Color", "Volumes": "Volumes", "Segmentations": "SegmentationsModule", "Markups": "Markups"}
    for name, kind in kinds.items():
        modules[name] = logic = getattr(slicer, f"vtkSlicer{kind}Logic")()
        logic.SetMRMLApplicationLogic(application)
        application.SetModuleLogic(name, logic)
        logic.SetMRMLScene(scene)
    return scene, application, modules


class Slicer:
    """A scene with one volume, and a segmentation of it with an empty segment for each label."""

    def __init__(self, path, labels):
        self.scene, self.application, self.logic = new_scene()
        self.volume = self.logic["Volumes"].AddArchetypeVolume(str(path), "image", 0)
        self.segmentation = self.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
        self.segmentation.SetReferenceImageGeometryParameterFromVolumeNode(self.volume)
        self.labels = labels
        for label in labels:
            self.segmentation.GetSegmentation().AddEmptySegment(label, label)

    def values(self):
        """The volume, indexed (i, j, k)."""
        return voxels_of(self.volume)

    def mask(self):
        """The segments, as 1, 2, ..., indexed (i, j, k)."""
        return voxels_of(self._labelmap())

    def roi(self, mask):
        """What the extension sends for the tightest ROI round a mask: its lowest and highest corner in RAS."""
        self.volume.GetIJKToRASMatrix(matrix := vtk.vtkMatrix4x4())
        to_ras = np.array([[matrix.GetElement(row, column) for column in range(3)] for row in range(3)])
        points = np.argwhere(mask) @ to_ras.T
        return np.linalg.solve(to_ras, np.c_[points.min(axis=0), points.max(axis=0)]).round().ravel().tolist()

    def show(self, path, labels):
        """Replace some segments by a label map's 1, 2, ..."""
        node = self.logic["Volumes"].AddArchetypeVolume(str(path), "label", 1)
        self.logic["Segmentations"].ImportLabelmapToSegmentationNode(node, self.segmentation, string_array(labels))

    def draw(self, mask, folder):
        """Paint a mask that is indexed (i, j, k)."""
        like = SimpleITK.ReadImage(self.save_volume(folder / "like.nrrd"))
        label = SimpleITK.GetImageFromArray(mask.T.astype(np.uint8))
        label.CopyInformation(like)
        SimpleITK.WriteImage(label, str(folder / "drawn.nrrd"))
        self.show(folder / "drawn.nrrd", self.labels)

    def save_volume(self, path):
        return save_node(self.volume, path)

    def save_label(self, path):
        """Return the file and the parameters that Submit Label sends."""
        node = self.segmentation if path.name.endswith(".seg.nrrd") else self._labelmap()
        segments = [{"name": name, "idx": place} for place, name in enumerate(self.labels, 1)]
        return save_node(node, path), "", {"label_info": segments}

    def save_segmentation(self, path, is_cropped):
        storage = self.segmentation.CreateDefaultStorageNode()
        storage.SetCropToMinimumExtent(is_cropped)
        storage.SetFileName(str(path))
        assert storage.WriteData(self.segmentation)
        return path

    def _labelmap(self):
        node = self.scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
        self.logic["Segmentations"].ExportSegmentsToLabelmapNode(
            self.segmentation, string_array(self.labels), node, self.volume
        )
        return node


def string_array(labels):
    ids = vtk.vtkStringArray()
    for label in labels:
        ids.InsertNextValue(label)
    return ids


def voxels_of(node):
    image = node.GetImageData()
    values = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    return values.reshape(*image.GetDimensions()[::-1], *values.shape[1:]).swapaxes(0, 2).copy()


def save_node(node, path):
    storage = node.CreateDefaultStorageNode()
    storage.SetFileName(str(path))
    assert storage.WriteData(node)
    return str(path)


def serve(kind):
    """Answer the calls of `remote_slicer` to objects of one class."""
    answers, objects = os.fdopen(os.dup(1), "wb"), []
    os.dup2(2, 1)  # VTK prints its warnings
    with suppress(EOFError):
        while True:
            number, method, arguments = pickle.load(sys.stdin.buffer)
            if number is None:
                objects.append(kind(*arguments))
            pickle.dump(len(objects) - 1 if number is None else getattr(objects[number], method)(*arguments), answers)
            answers.flush()


if __name__ == "__main__":
    serve(Slicer)
