from .dictionary import CleanUpd as CleanUpd
from .dictionary import LoadScand as LoadScand
from .dictionary import RestoreMaskd as RestoreMaskd
from .restore import clean_up as clean_up
from .restore import restore_mask as restore_mask
from .spectral import SpectralMask as SpectralMask
from .spectral import SpectralMaskd as SpectralMaskd
