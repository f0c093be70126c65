from .errors import InputError as InputError
from .inference.segmenter import Segmenter as Segmenter
