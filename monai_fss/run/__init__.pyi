from .evaluator import FolderEvaluator as FolderEvaluator
from .summary import Summary as Summary
