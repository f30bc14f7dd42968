"""The error that stands for bad input, and warnings that are not repeated."""

import logging
from collections.abc import Hashable

logger = logging.getLogger(__name__)
_warned: set[Hashable] = set()


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the input and the cause."""


class OnlySilence(InputError):
    """A recording in which nothing sounds."""


def warn_once(message: str, topic: Hashable = None) -> None:
    """Warn, unless this process has given the message before, or another on the same `topic`."""
    if (topic or message) not in _warned:
        _warned.add(topic or message)
        logger.warning("%s", message)
