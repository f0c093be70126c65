"""The mask values of labels that were given none. Scoring uses them too, so this imports no torch."""

OBJECT = 255  # the value of a lone object that nobody gave a value


def default_values(labels: int) -> tuple[int, ...]:
    """The mask values of labels that were given none."""
    return (OBJECT,) if labels == 1 else tuple(range(1, labels + 1))
