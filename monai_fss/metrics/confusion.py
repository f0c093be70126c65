"""The overlap scores as formulas on pixel counts, written once for NumPy and torch."""

from typing import Any, NamedTuple

ISIC_JACCARD_THRESHOLD = 0.65


class Confusion(NamedTuple):
    """Pixel counts, as arrays or tensors of one shape. A score is NaN where it is undefined."""

    tp: Any
    fp: Any
    fn: Any
    tn: Any

    @property
    def _hits(self) -> Any:
        """TP, where two empty masks count as agreeing on one pixel."""
        return self.tp + (self.tp + self.fp + self.fn == 0)

    def dsc(self) -> Any:
        """2TP / (2TP + FP + FN); 1 where both masks are empty."""
        return 2 * self._hits / (2 * self._hits + self.fp + self.fn)

    def jaccard(self) -> Any:
        """TP / (TP + FP + FN); 1 where both masks are empty."""
        return self._hits / (self._hits + self.fp + self.fn)

    def thresholded_jaccard(self) -> Any:
        """The ISIC challenge's score: Jaccard, or 0 where that is under 0.65."""
        jaccard = self.jaccard()
        return jaccard * (jaccard >= ISIC_JACCARD_THRESHOLD)

    def hammoud(self) -> Any:
        """(FP + FN) / (TP + FP + FN); 0 where both masks are empty."""
        return (self.fp + self.fn) / (self._hits + self.fp + self.fn)

    def xor(self) -> Any:
        """(FP + FN) / (TP + FN), which can exceed 1; 0 where both masks are empty, NaN where only the truth is."""
        true = self._hits + self.fn
        return self.fp / true + self.fn / true  # as two terms, an empty truth gives NaN and not infinity

    def sensitivity(self) -> Any:
        """TP / (TP + FN); NaN where the truth is empty."""
        return self.tp / (self.tp + self.fn)

    def specificity(self) -> Any:
        """TN / (TN + FP); NaN where the truth fills the image."""
        return self.tn / (self.tn + self.fp)
