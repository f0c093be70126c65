"""Stand-ins for what MONAI Label's extension takes from the Slicer application: Qt, dialogs, and opening files."""

import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import SimpleITK
import slicer

from tests.label.slicer_logic import new_scene, save_node

# As the extension's settings page has them at first.
SETTINGS = {"MONAILabel/autoRunSegmentationOnNextSample": False, "MONAILabel/allowOverlappingSegments": False}
COMBO_BOXES = (
    *("segmentationModelSelector", "deepgrowModelSelector", "scribblesMethodSelector"),
    *("labelComboBox", "scribLabelComboBox", "strategyBox", "trainerBox", "optionsSection", "optionsName"),
)


class ComboBox:
    def __init__(self):
        self.clear()

    def __getattr__(self, name):
        return MagicMock()

    def clear(self):
        self.items, self.currentIndex = [], -1

    def addItem(self, text, data=None):
        self.items.append(text)
        self.currentIndex = max(self.currentIndex, 0)

    def setCurrentIndex(self, index):
        self.currentIndex = index

    def findText(self, text):
        return self.items.index(text) if text in self.items else -1

    def itemText(self, index):
        return self.items[index] if 0 <= index < len(self.items) else ""

    @property
    def count(self):
        return len(self.items)

    @property
    def currentText(self):
        return self.itemText(self.currentIndex)


class Widget:
    def __init__(self, parent):
        self.parent, self.layout = MagicMock(), MagicMock()

    def setup(self):
        pass

    def resourcePath(self, name):
        return name


class Logic:
    def getParameterNode(self):
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetSingletonTag("MONAILabel")
        return slicer.mrmlScene.GetSingletonNode(node) or slicer.mrmlScene.AddNode(node)


def provide_modules():
    """Call before the extension is imported."""
    bases = {"ScriptedLoadableModuleWidget": Widget, "ScriptedLoadableModuleLogic": Logic}
    bases |= dict.fromkeys(("ScriptedLoadableModule", "ScriptedLoadableModuleTest"), object)
    sys.modules.update(
        qt=MagicMock(QDialog=object),
        ctk=MagicMock(ctkSettingsPanel=object),
        SampleData=SimpleNamespace(),
        sitkUtils=SimpleNamespace(PushVolumeToSlicer=_push_volume),
        vtkSegmentationCore=slicer,
    )
    sys.modules["slicer.i18n"] = SimpleNamespace(tr=str, translate=lambda context, text: text)
    sys.modules["slicer.ScriptedLoadableModule"] = SimpleNamespace(**bases)


def open_window(url, folder):
    """Give `slicer` a new scene, and a panel with ``url`` typed in. Return what holds the scene's logic."""
    slicer.mrmlScene, application, modules = new_scene()
    slicer.app = MagicMock()
    slicer.modules = SimpleNamespace(segmentations=SimpleNamespace(logic=lambda: modules["Segmentations"]))
    ui = MagicMock(**{name: ComboBox() for name in COMBO_BOXES})
    ui.serverComboBox.currentText, ui.configTable.rowCount = url, 0
    ui.dgUpdateCheckBox.checked, ui.freezeUpdateCheckBox.checked = True, False
    for placer in (ui.sam2PlaceWidget, ui.scribblesPlaceWidget):
        placer.currentNode = lambda placer=placer: placer.setCurrentNode.call_args.args[0]
    vars(slicer.util).update(
        {name: MagicMock() for name in ("loadUI", "createProgressDialog", "confirmOkCancelDisplay", "infoDisplay")},
        errorDisplay=MagicMock(),
        warningDisplay=MagicMock(),
        childWidgetVariables=lambda widget: ui,
        tempDirectory=lambda key: str(folder),
        settingsValue=lambda key, default, converter=None: SETTINGS.get(key, default),
        loadVolume=lambda path: modules["Volumes"].AddArchetypeVolume(str(path), Path(path).name.split(".")[0], 0),
        saveNode=save_node,
    )
    return application, modules


def _push_volume(image, target, className):
    """An ITK image as a node, with its voxels in their order."""
    node, to_ras = slicer.mrmlScene.AddNewNodeByClass(className), np.diag([-1, -1, 1])
    node.SetSpacing(image.GetSpacing())
    node.SetOrigin(to_ras @ image.GetOrigin())
    node.SetIJKToRASDirections((to_ras @ np.reshape(image.GetDirection(), (3, 3))).tolist())
    slicer.util.updateVolumeFromArray(node, SimpleITK.GetArrayFromImage(image))
    node.CreateDefaultDisplayNodes()
    return node
