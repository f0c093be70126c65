"""``python -m monai_fss.label``: the stock ``monailabel`` command, which cannot import beside pydicom 3 by itself."""

from monailabel.main import Main

Main().run()
