from .metrics import MeanDSC as MeanDSC
from .metrics import MeanHammoud as MeanHammoud
from .metrics import MeanXOR as MeanXOR
from .miou import MeanClassIoU as MeanClassIoU
