"""Keep JAX's compiled code between commands."""

import functools
import os
from collections.abc import Callable
from typing import Any

import platformdirs

from .options import lasting_imports


def with_compile_cache(command: Callable[..., None]) -> Callable[..., None]:
    """The cache is global, so it is set when a command runs, and not on import."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        # JAX reads these when it is first imported.
        folder = platformdirs.user_cache_path("denscomp") / "compiled"
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        with lasting_imports():
            from ..inference.runtime.jax_cache import seal_jax_cache

        seal_jax_cache()
        command(**options)

    return run
