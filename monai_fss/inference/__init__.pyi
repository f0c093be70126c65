from .bundle import bundle_root as bundle_root
from .bundle import export_bundle as export_bundle
from .bundle import load_network as load_network
from .evaluator import FolderEvaluator as FolderEvaluator
from .pipeline import Pipeline as Pipeline
from .pipeline import Result as Result
from .segmenter import Segmenter as Segmenter
from .summary import Summary as Summary
