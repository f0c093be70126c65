"""An image's channels, such as MR contrasts or PET with CT, and whether two images have the same.

Their number is always compared, and their names where both sides have them from a ``dataset.json``. Grey and colour
images count as one channel. The network sees only their mix, so a pipeline of your own must make this check itself.
"""

from collections.abc import Iterable

from monai_fss.errors import InputError

Channels = tuple[str, ...]
"""Each channel's name, or "" where that is not known. A grey or a colour image has none."""

MAX_CHANNELS = 4
PERHAPS_COLOURS = ("(red)", "(green)", "(blue)")
"""Of a volume in memory, which has no header to tell colours from three channels. It passes for either."""


def unnamed(count: int) -> Channels:
    return ("",) * count


def shared_channels(each: Iterable[Channels]) -> Channels | None:
    """The most that is known of the channels of images that agree; None if there are no images."""
    return max(each, key=lambda channels: (channels != PERHAPS_COLOURS, sum(map(bool, channels))), default=None)


def check_channels(own: Channels, others: Channels | None, whose: str) -> None:
    """Refuse an image whose channels differ from `others` in number or, where both have names, in name or order."""
    if others is None:
        return
    if PERHAPS_COLOURS in (own, others):
        agree = {len(own), len(others)} <= {0, 3}
    else:
        pairs = zip(map(str.casefold, own), map(str.casefold, others), strict=True)
        agree = len(own) == len(others) and all(one == other for one, other in pairs if one and other)
    if not agree:
        raise InputError(f"has {describe_channels(own)}, but {whose} has {describe_channels(others)}")


def describe_channels(channels: Channels) -> str:
    if channels in ((), PERHAPS_COLOURS):
        return "3 channels or colours" if channels else "1 channel (grey or colour)"
    return f"{len(channels)} channels" + f" ({', '.join(name or '?' for name in channels)})" * any(channels)
