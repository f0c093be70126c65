"""Names that `monai_fss.inference` offers on behalf of other packages. The source never imports this module."""

from monai_fss.run.evaluator import FolderEvaluator as FolderEvaluator
from monai_fss.run.export import export_bundle as export_bundle
from monai_fss.run.summary import Summary as Summary
from monai_fss.support.support import Box as Box
from monai_fss.support.support_set import SupportSet as SupportSet
from monai_fss.support.support_set import load_support as load_support
