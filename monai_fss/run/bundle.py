"""The calls that the bundle's configs make, as ``bundle``.

MONAI tells a config neither where it lies nor which keys were given. Under ``python -m monai.bundle``, the command
line tells both.

Where the bundle departs from MONAI's defaults:

- MONAI accepts a misspelt key, and succeeds on an empty data set. `start_run` and `find_images` refuse those. A call of
  ``monai.bundle.run`` from Python has no command line, so its keys go unchecked.
- It wraps every error in a traceback. Here the last line gives the cause of bad input.
- It leaves ``bundle_root`` to the user. `own_root` finds it.
- It passes ``false`` on as text, ``2024`` as a number and ``#`` as ``::``. `options` undoes that.
- It evaluates text that starts with ``$``. The command and ``Segmenter`` pass values by reference, so text stays text.
"""

import atexit
import json
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from fire.parser import DefaultParseValue
from monai.bundle import ConfigParser, ReferenceResolver, update_kwargs
from monai.utils import ensure_tuple

from monai_fss.errors import InputError, report_failure
from monai_fss.inference.bundle import bundle_root, default_device, load_network, load_weights, unknown_key
from monai_fss.run.options import as_path

__all__ = ["bundle_root", "default_device", "load_network", "load_weights", "own_root", "start_run"]

CHECKPOINT = "models/model.pt"
_MONAIS_IDS = ("run_id", "init_id", "final_id")
_MONAIS_OPTIONS = {*_MONAIS_IDS, "config_file", "meta_file", "logging_file", "tracking", "workflow_type"}


def own_root(exported_to: str | None = None) -> Path:
    """Return the bundle of the config on MONAI's command line, or else the exported or the installed one."""
    if config_files := _command_line().get("config_file"):
        root = Path(ensure_tuple(config_files)[0]).absolute().parent.resolve().parent
        if (root / CHECKPOINT).is_file():
            return root
    root = as_path(exported_to) or bundle_root()
    if not (root / CHECKPOINT).is_file():
        raise InputError(f"the bundle is no longer in {root}: give its folder as bundle_root")
    return root


def start_run(*config_names: str) -> None:
    """On MONAI's command line, refuse a misspelt key, and end the traceback of bad input with its cause.

    Args:
        config_names: the bundle's configs in use. A key is misspelt if they lack it and nothing refers to it.
    """
    if not (options := _command_line()):
        return
    atexit.register(_report_last_error)
    known = ConfigParser.load_config_files([bundle_root() / "configs" / name for name in config_names])
    config = ConfigParser.load_config_files(options.get("config_file", {})) | options
    references = ReferenceResolver.match_refs_pattern("$" + json.dumps(config, default=repr))
    used = {*known, *map(_top_key, references), *_MONAIS_OPTIONS, *(options.get(name) for name in _MONAIS_IDS)}
    for key in map(_top_key, config):
        if key not in {*used, "initialize", "run", "finalize"} and not key.startswith("_"):
            raise unknown_key(key, known)


def _command_line() -> dict[str, Any]:
    """The options of ``python -m monai.bundle``, as Fire reads them; none in any other program."""
    if not Path(sys.argv[0]).match("monai/bundle/__main__.py"):
        return {}
    options = {}
    for word, following in pairwise([*sys.argv[1:], ""]):
        key, equals, value = word.removeprefix("--").partition("=")
        if word.startswith("--") and key:
            options[key.replace("-", "_")] = DefaultParseValue(value if equals else following)
    args_file = options.pop("args_file", None)
    return (update_kwargs(args_file) if args_file else {}) | options


def _top_key(key: str) -> str:
    return ReferenceResolver.split_id(key.removeprefix("+"))[0]


def _report_last_error() -> None:
    if error := getattr(sys, "last_value", None):
        report_failure(error)
