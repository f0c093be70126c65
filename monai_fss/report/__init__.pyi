from .segmentation import write_segment_report as write_segment_report
from .thumbnails import save_thumbnail as save_thumbnail
