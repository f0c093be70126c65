"""Data sets and episodes, and the public names of `monai_fss.io`."""

from monai_fss.data.episodes import Episodes, LoadSampled
from monai_fss.data.fss1000 import FSS1000Dataset
from monai_fss.data.ph2 import PH2Dataset
from monai_fss.data.ph2_cases import ph2_diagnoses
from monai_fss.io.atomic import atomic_write
from monai_fss.io.folders.pairing import Pairing, pair_masks
from monai_fss.io.folders.sources import Listing, Source, find_images, find_masks
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.reading import Scan, read_geometry, read_image, read_values, scan_from_array
from monai_fss.io.ledger import Ledger
from monai_fss.io.masks.reading import read_mask, read_mask_with_geometry
from monai_fss.io.masks.writing import mask_names, write_mask
from monai_fss.io.monai_io import DicomReader, MaskReader, MaskWriter, ScanReader
from monai_fss.io.tables import read_table, write_table

__all__ = [
    "DicomReader",
    "Episodes",
    "FSS1000Dataset",
    "Geometry",
    "Ledger",
    "Listing",
    "LoadSampled",
    "MaskReader",
    "MaskWriter",
    "PH2Dataset",
    "Pairing",
    "Scan",
    "ScanReader",
    "Source",
    "atomic_write",
    "find_images",
    "find_masks",
    "mask_names",
    "pair_masks",
    "ph2_diagnoses",
    "read_geometry",
    "read_image",
    "read_mask",
    "read_mask_with_geometry",
    "read_table",
    "read_values",
    "scan_from_array",
    "write_mask",
    "write_table",
]
