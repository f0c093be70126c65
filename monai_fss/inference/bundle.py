"""Finding, opening and copying the MONAI bundle, and the calls that its configs make."""

import json
import os
import shutil
import sys
import traceback
import zipfile
from difflib import get_close_matches
from pathlib import Path
from types import TracebackType
from typing import Any

import torch
from monai.bundle import ConfigParser, ConfigWorkflow, ReferenceResolver

from monai_fss.errors import InputError, one_of, report_failure, unwrapped_errors
from monai_fss.inference.presets import PRESETS
from monai_fss.networks.segnet import FewShotSegNet

NAME = "fss_segmentation"
_PACKAGE = Path(__file__).parents[1]


def bundle_root() -> Path:
    """Return the folder of the bundle that MONAI is running, or else of the one that came with this package."""
    if (workflow := _running_workflow()) and (workflow.config_root_path / "../models/model.pt").is_file():
        return workflow.config_root_path.resolve().parent
    in_wheel = _PACKAGE / "bundles" / NAME
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / "bundles" / NAME


def open_bundle(**keys: Any) -> ConfigParser:
    """Parse ``inference.json`` with some keys replaced. Text among them stays text, even if it starts with ``$``."""
    if "device" in keys:
        keys["device"] = usable_device(keys["device"])
    # Every _target_ is a full path, so MONAI's slow search of all its modules for short names is turned off.
    parser = ConfigParser(excludes="monai", globals={"given": list(keys.values())})
    parser.read_config(Path(keys.get("bundle_root") or bundle_root(), "configs", "inference.json"))
    for place, key in enumerate(keys):
        if key not in parser:
            raise _unknown_key(key, parser.get())
        parser[key] = f"$given[{place}]"
    return parser


def build(parser: ConfigParser, key: str) -> Any:
    """Return the object under a bundle key, with any ``InputError`` freed from MONAI's wrapping."""
    with unwrapped_errors():
        return parser.get_parsed_content(key)


def load_network(encoder_weights: str | Path | None = None, device: str | torch.device | None = None) -> FewShotSegNet:
    """Return the shipped network with its built-in prototype, in evaluation mode."""
    return build(open_bundle(encoder_weights=encoder_weights, device=device), "network")


def load_weights(network: torch.nn.Module, checkpoint: Path, device: str | torch.device) -> torch.nn.Module:
    """Load a checkpoint strictly and at once, so that a user's support can be applied after it."""
    device = usable_device(device)
    try:
        if zipfile.is_zipfile(checkpoint):  # torch ignores the archive's checksums
            with zipfile.ZipFile(checkpoint) as archive:
                if member := archive.testzip():
                    raise zipfile.BadZipFile(member)
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        network.load_state_dict(state.get("model", state))
    except OSError:
        raise
    except Exception as error:  # damaged bytes make zipfile and pickle raise nearly anything
        raise InputError(f"{checkpoint}: is damaged, or is not a checkpoint of this network") from error
    return network.to(device).eval()


def usable_device(device: str | int | torch.device | None) -> torch.device:
    """Return the named device if it can hold the network's numbers; with no name, the default one."""
    try:
        chosen = default_device() if device is None else torch.device(device)
        torch.ones(1, dtype=torch.float64).to(chosen).cpu()
    except Exception as error:  # each of torch's backends fails in its own way
        gpus = "".join(f", cuda:{number}" for number in range(torch.cuda.device_count()))
        raise InputError(f"device {str(device)!r} cannot be used; this machine has cpu{gpus}") from error
    return chosen


def default_device() -> torch.device:
    """Return this process's GPU if there is one, else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    return torch.device("cpu")


def input_size(preset: str) -> int:
    """Return the side that a preset's images are resized to."""
    return PRESETS[one_of("preset", preset, PRESETS)].size


def export_bundle(folder: str | Path) -> Path:
    """Copy the bundle into ``folder``, which must be new or empty."""
    folder = Path(folder).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an empty folder")
    shutil.copytree(bundle_root(), folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return folder


def start_run(*config_names: str) -> None:
    """Make ``monai.bundle run`` refuse a misspelt key, and tell of bad input in one line.

    Args:
        config_names: the bundle's configs in use. A key is misspelt if they lack it and nothing refers to it.
    """
    if not isinstance(sys.excepthook, _OneLineErrors):
        sys.excepthook = _OneLineErrors()
    if workflow := _running_workflow():
        config = workflow.parser.get()
        known = ConfigParser.load_config_files([bundle_root() / "configs" / name for name in config_names])
        referred_to = {
            ReferenceResolver.split_id(reference)[0]
            for reference in ReferenceResolver.match_refs_pattern("$" + json.dumps(config, default=repr))
        }
        for key in config.keys() - known - referred_to - {workflow.init_id, workflow.run_id, workflow.final_id}:
            if not key.startswith("_"):
                raise _unknown_key(key, known)


class _OneLineErrors:
    """An exception hook that leaves every error but the user's to the hook before it."""

    def __init__(self) -> None:
        self._previous = sys.excepthook

    def __call__(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error.__cause__, TypeError) and "unexpected keyword" in str(error.__cause__):
            error = InputError(f"a bundle key is misspelt: {error.__cause__}")  # as in --inferer#prest
        if not report_failure(error):
            self._previous(kind, error, trace)


def _unknown_key(key: str, known: dict[str, Any]) -> InputError:
    guesses = get_close_matches(key, known, n=1)
    return InputError(f"the bundle has no key {key!r}" + "".join(f": did you mean {guess!r}?" for guess in guesses))


def _running_workflow() -> ConfigWorkflow | None:
    """MONAI tells a config neither where it lies nor which keys were given, so ask the caller that holds both."""
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((caller for caller in callers if isinstance(caller, ConfigWorkflow)), None)
