"""The MONAI Label app. Only this package imports MONAI Label; ``python -m monai_fss.label.install`` installs it."""

from monai_fss.label.compat import alias_pydicom

alias_pydicom()
