"""What the MONAI Label extension does in 3D Slicer, done with Slicer's own logic and no window.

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


class Slicer:
    """A scene with one volume, and a segmentation of it with an empty segment for each label."""

    def __init__(self, path, labels):
        self.scene, self.application, self.logic = slicer.vtkMRMLScene(), slicer.vtkSlicerApplicationLogic(), {}
        self.application.SetMRMLScene(self.scene)
        for name, kind in (("Colors", "Color"), ("Volumes", "Volumes"), ("Segmentations", "SegmentationsModule")):
            self.logic[name] = logic = getattr(slicer, f"vtkSlicer{kind}Logic")()
            logic.SetMRMLApplicationLogic(self.application)
            self.application.SetModuleLogic(name, logic)
            logic.SetMRMLScene(self.scene)
        self.volume = self.logic["Volumes"].AddArchetypeVolume(str(path), "image", 0)
        self.segmentation = self.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
        self.segmentation.SetReferenceImageGeometryParameterFromVolumeNode(self.volume)
        self.labels = labels
        for label in labels:
            self.segmentation.GetSegmentation().AddEmptySegment(label, label)

    def values(self):
        """The volume, indexed (i, j, k)."""
        return _array(self.volume)

    def mask(self):
        """The segments, as 1, 2, ..., indexed (i, j, k)."""
        return _array(self._labelmap())

    def roi(self, mask):
        """What the extension sends for the tightest ROI round a mask: its lowest and highest corner in RAS."""
        self.volume.GetIJKToRASMatrix(matrix := vtk.vtkMatrix4x4())
        to_ras = np.array([[matrix.GetElement(row, column) for column in range(3)] for row in range(3)])
        points = np.argwhere(mask) @ to_ras.T
        return np.linalg.solve(to_ras, np.c_[points.min(axis=0), points.max(axis=0)]).round().ravel().tolist()

    def show(self, path, labels):
        """Replace some segments by a label map's 1, 2, ..."""
        node = self.logic["Volumes"].AddArchetypeVolume(str(path), "label", 1)
        self.logic["Segmentations"].ImportLabelmapToSegmentationNode(node, self.segmentation, _ids(labels))

    def draw(self, mask, folder):
        """Paint a mask that is indexed (i, j, k)."""
        like = SimpleITK.ReadImage(self.save_volume(folder / "like.nrrd"))
        label = SimpleITK.GetImageFromArray(mask.T.astype(np.uint8))
        label.CopyInformation(like)
        SimpleITK.WriteImage(label, str(folder / "drawn.nrrd"))
        self.show(folder / "drawn.nrrd", self.labels)

    def save_volume(self, path):
        return _save(self.volume, path)

    def save_label(self, path):
        """Return the file and the parameters that Submit Label sends."""
        node = self.segmentation if path.name.endswith(".seg.nrrd") else self._labelmap()
        segments = [{"name": name, "idx": place} for place, name in enumerate(self.labels, 1)]
        return _save(node, path), "", {"label_info": segments}

    def save_segmentation(self, path, is_cropped):
        storage = self.segmentation.CreateDefaultStorageNode()
        storage.SetCropToMinimumExtent(is_cropped)
        storage.SetFileName(str(path))
        assert storage.WriteData(self.segmentation)
        return path

    def _labelmap(self):
        node = self.scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
        self.logic["Segmentations"].ExportSegmentsToLabelmapNode(
            self.segmentation, _ids(self.labels), node, self.volume
        )
        return node


def _ids(labels):
    ids = vtk.vtkStringArray()
    for label in labels:
        ids.InsertNextValue(label)
    return ids


def _array(node):
    image = node.GetImageData()
    values = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    return values.reshape(*image.GetDimensions()[::-1], *values.shape[1:]).swapaxes(0, 2).copy()


def _save(node, path):
    storage = node.CreateDefaultStorageNode()
    storage.SetFileName(str(path))
    assert storage.WriteData(node)
    return str(path)


if __name__ == "__main__":
    answers, scenes = os.fdopen(os.dup(1), "wb"), []
    os.dup2(2, 1)  # VTK prints its warnings
    with suppress(EOFError):
        while True:
            number, method, arguments = pickle.load(sys.stdin.buffer)
            if number is None:
                scenes.append(Slicer(*arguments))
            pickle.dump(len(scenes) - 1 if number is None else getattr(scenes[number], method)(*arguments), answers)
            answers.flush()
