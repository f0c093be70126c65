"""MONAI Label's extension for 3D Slicer, unchanged, on Slicer's own logic. Tests reach it through `remote_slicer`."""

import sys
from importlib import import_module

import numpy as np
import slicer
import vtk

from tests.label.clients.slicer_window import open_window, provide_modules
from tests.label.slicer_logic import serve, string_array, voxels_of


class Panel:
    """What an annotator does in the extension. Points are in RAS, and arrays are indexed (i, j, k) as Slicer has them.

    Args:
        url: the server's.
        folder: for the extension's temporary files.
        paths: where to find the extension, and the pure Python libraries that it needs and slicer-core lacks.
    """

    def __init__(self, url, folder, paths):
        sys.path += [path for path in paths if path not in sys.path]
        provide_modules()
        self.window = open_window(url, folder)
        self.widget = import_module("MONAILabel").MONAILabelWidget()
        self.widget.setup()
        self.widget.fetchInfo()

    def complaints(self):
        """The extension catches every error, and shows it in a dialog."""
        dialogs = (slicer.util.errorDisplay, slicer.util.warningDisplay)
        return [f"{call.args[0]}\n{call.kwargs.get('detailedText', '')}" for one in dialogs for call in one.mock_calls]

    def choices(self, box):
        return getattr(self.widget.ui, box).items

    def next_sample(self):
        self.widget.onNextSampleButton()
        return self.widget.current_sample["id"]

    def open_by_hand(self, path):
        slicer.util.loadVolume(path)

    def run(self):
        self.widget.onClickSegmentation()

    def choose_label(self, name):
        for box in (self.widget.ui.labelComboBox, self.widget.ui.scribLabelComboBox):
            box.setCurrentIndex(box.items.index(name))
        self.widget.onSelectLabel()

    def click(self, point, is_foreground):
        """The extension asks the server as soon as a point is placed."""
        points = self.widget.dgPositivePointListNode if is_foreground else self.widget.dgNegativePointListNode
        points.GetDisplayNode().SetActiveControlPoint(points.GetNumberOfControlPoints())
        points.AddControlPoint(point)

    def box(self, centre, size):
        roi = self.widget.ui.sam2PlaceWidget.currentNode()
        roi.SetCenter(centre)
        roi.SetSize(size)
        self.widget.onUpdateDeepgrow()

    def paint(self, name, mask):
        """Replace a segment, as the Segment Editor would."""
        if name.endswith("_scribbles"):
            self.widget.ensureScribblesLayersPresent()
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
        node.CopyOrientation(self.widget._volumeNode)
        slicer.util.updateVolumeFromArray(node, np.ascontiguousarray(mask.T, np.uint8))
        logic = slicer.modules.segmentations.logic()
        assert logic.ImportLabelmapToSegmentationNode(node, self.widget._segmentNode, string_array([name]))
        slicer.mrmlScene.RemoveNode(node)

    def complete(self):
        self.widget.onUpdateScribbles()

    def submit(self):
        self.widget.onSaveLabel()

    def values(self):
        return voxels_of(self.widget._volumeNode)

    def places(self):
        """Where Slicer shows each voxel."""
        self.widget._volumeNode.GetIJKToRASMatrix(matrix := vtk.vtkMatrix4x4())
        affine = slicer.util.arrayFromVTKMatrix(matrix)
        return np.moveaxis(np.indices(self.values().shape), 0, -1) @ affine[:3, :3].T + affine[:3, 3]

    def segment(self, name):
        return slicer.util.arrayFromSegmentBinaryLabelmap(self.widget._segmentNode, name, self.widget._volumeNode).T > 0


if __name__ == "__main__":
    serve(Panel)
