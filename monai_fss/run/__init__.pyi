from . import bundle as bundle
from . import options as options
from .evaluator import FolderEvaluator as FolderEvaluator
from .export import export_bundle as export_bundle
from .network import BundleSegNet as BundleSegNet
from .summary import Summary as Summary
