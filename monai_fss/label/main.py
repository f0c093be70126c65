"""MONAI Label looks for the app in a file of this name, in the server and again in each task's process."""

from monai_fss.label.app import FewShotApp

__all__ = ["FewShotApp"]
