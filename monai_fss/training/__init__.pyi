from .distillation import distil_head as distil_head
from .lesions import find_lesions as find_lesions
from .lesions import lesion_prototype as lesion_prototype
from .muon import Muon as Muon
from .objective import DecoderLoss as DecoderLoss
from .objective import EpisodeLearner as EpisodeLearner
from .stream import GeneratedEpisodes as GeneratedEpisodes
