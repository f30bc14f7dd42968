"""The file in which a fit keeps its state: sealed arrays, with no pickle."""

import io
import logging
from pathlib import Path

import numpy as np

from ...models.locks import exclusive
from ...models.outputs import write_bytes
from ...models.seals import sealed, unsealed

logger = logging.getLogger(__name__)


def read_checkpoint(path: Path) -> dict[str, np.ndarray]:
    """The saved arrays. There are none if the file is missing, or is damaged and so dropped."""
    with exclusive(path):
        try:
            content = unsealed(path.read_bytes())
        except FileNotFoundError:
            return {}
        except OSError:
            content = None
        if content is None:
            logger.warning("%s: the checkpoint is damaged, so the fit starts afresh", path)
            path.unlink(missing_ok=True)
            return {}
    return dict(np.load(io.BytesIO(content)))


def write_checkpoint(path: Path, arrays: dict[str, np.ndarray]) -> None:
    np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
    write_bytes(path, sealed(content.getvalue()))
