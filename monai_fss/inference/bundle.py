"""Finding and opening the MONAI bundle, and loading its network."""

import os
import zipfile
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from monai_fss.errors import InputError, unwrapped_errors
from monai_fss.networks.segnet import FewShotSegNet

NAME = "fss_segmentation"
_PACKAGE = Path(__file__).parents[1]


def bundle_root() -> Path:
    """Return the folder of the bundle that came with this package."""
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
            raise unknown_key(key, parser.get())
        parser[key] = f"$given[{place}]"
    return parser


def unknown_key(key: str, known: Iterable[str]) -> InputError:
    """Return the error for a key that the bundle lacks."""
    guesses = get_close_matches(key, known, n=1)
    return InputError(f"the bundle has no key {key!r}" + "".join(f": did you mean {guess!r}?" for guess in guesses))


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
        torch.nn.Module.load_state_dict(network, state.get("model", state))  # `BundleSegNet` would read its support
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
