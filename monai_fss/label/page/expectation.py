"""What DSC to expect of the labels so far, worked out between requests."""

import copy
import logging
import threading
from typing import Any, cast

from monai_fss.errors import InputError, one_line
from monai_fss.inference.left_out import check_supports
from monai_fss.label.learner import Learner
from monai_fss.label.turns import Turns
from monai_fss.support.check import SupportCheck
from monai_fss.support.support_set import SupportSet

logger = logging.getLogger(__name__)

_SLOW_STEPS = frozenset({"given", "share_of", "solve", "labelled"})


class Expectation:
    """Leaves labels out when it is asked to, and remembers the last outcome."""

    def __init__(self, learner: Learner, turns: Turns) -> None:
        self._learner, self._turns = learner, turns
        self._checked: tuple[object, SupportCheck | None] = None, None  # with the version that it holds for
        self._failure = ""
        self._thread = threading.Thread()
        self._one_at_a_time = threading.Lock()

    def start(self) -> None:
        """`check` in the background."""
        if not self._thread.is_alive():
            self._thread = threading.Thread(target=self.check, daemon=True)
            self._thread.start()

    def check(self) -> SupportCheck | None:
        """Wait for the outcome, which is of the labels as they are when it starts."""
        support = self._learner.support
        with self._one_at_a_time, self._turns.in_background():
            if (version := _version(support)) != self._checked[0]:
                try:
                    check = support.check or check_supports(cast(SupportSet, _Snapshot(support, self._turns)))
                    self._checked, self._failure = (version, check), ""
                except (InputError, OSError) as error:
                    self._checked, self._failure = (version, None), one_line(error)
                    logger.warning("The labels could not be checked. %s", self._failure)
            return self._checked[1]

    def state(self) -> dict[str, Any]:
        """The last outcome, for the page. It `isSlow` where one step would keep a request waiting for seconds."""
        support, (version, check) = self._learner.support, self._checked
        has_volumes = any(record.image for record in support.selection.kept.values())
        return {
            "isRunning": self._thread.is_alive(),
            "isCurrent": version == _version(support),
            "isSlow": has_volumes or bool(support.network.prototype.tile),
            "dsc": [[self._learner.labels[value], dsc] for value, dsc in check.expected.items()] if check else [],
            "count": check.count if check else 0,
            "disagreeing": list(filter(None, map(self._learner.image_of, check.disagreeing))) if check else [],
            "reason": "" if check else self._failure or _why_unknown(support),
        }


def _why_unknown(support: SupportSet) -> str:
    if support.has_object and support.selection.blend.weight:
        return "These labels add to the built-in dermoscopy prototype. Go by each proposal's confidence."
    return "It takes two labelled images that show the same object."


def _version(support: SupportSet) -> object:
    return support.fingerprint, support.keys


class _Snapshot:
    """A support set as it is now, which gives way to requests before each slow step.

    Were the check to start again at each new label, it would never end beside a quick annotator.
    """

    def __init__(self, support: SupportSet, turns: Turns) -> None:
        self._support, self._turns = copy.copy(support), turns
        vars(self._support).update({name: dict(each) for name, each in vars(support).items() if type(each) is dict})

    def __getattr__(self, name: str) -> Any:
        if name in _SLOW_STEPS:
            self._turns.give_way()
        return getattr(self._support, name)
