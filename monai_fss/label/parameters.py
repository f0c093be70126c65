"""The JSON that clients send, checked before MONAI Label acts on it or stores it."""

import json
from typing import Any

from monai_fss.errors import InputError

_TEXTS = ("bundle_path", "gpus", "image", "label", "label_tag", "model", "output", "result_extension", "strategy")
_KINDS: dict[str, tuple[str, type | tuple[type, ...]]] = {
    **dict.fromkeys(_TEXTS, ("text", str)),
    **dict.fromkeys(("copy", "result_compress", "save_label", "upright"), ("true or false", int)),
    **dict.fromkeys(("background", "foreground", "label_prompt", "point_labels", "points", "roi"), ("a list", list)),
    **dict.fromkeys(("image_key", "selected_label_name"), ("text", str)),
    "label_info": ("a list", list),
    "images": ("text or a list", (str, list)),
    "proposal": ("an object", dict),  # the trainer's own parameters
}
_DEEPEST = 32


def read_object(text: str | bytes) -> dict[str, Any]:
    """A JSON object that can be sent back as it is: Python reads NaN and half a character, but no answer holds them."""
    try:
        content = json.loads(text)
        json.dumps(content, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise InputError(f"The parameters are not JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError("The parameters must be a JSON object, such as {}")
    level: list[Any] = [content]
    for _ in range(_DEEPEST):
        nested = (one.values() if isinstance(one, dict) else one for one in level)
        level = [value for values in nested for value in values if isinstance(value, dict | list)]
    if level:
        raise InputError(f"The parameters are nested past the limit of {_DEEPEST} levels")
    return content


def read_request(text: str | bytes) -> dict[str, Any]:
    """`read_object` for the parameters of a model, a strategy or a task."""
    return _checked(read_object(text))


def _checked(request: dict[str, Any]) -> dict[str, Any]:
    for key, (name, kind) in _KINDS.items():
        if request.get(key) is not None and not isinstance(request[key], kind):
            raise InputError(f"The parameter {key} must be {name}")
    if request.get("proposal"):
        _checked(request["proposal"])
    return request
