from .bundle_run import score_run as score_run
from .bundle_run import truth_folder as truth_folder
from .evaluation import Evaluation as Evaluation
from .evaluation import evaluate as evaluate
