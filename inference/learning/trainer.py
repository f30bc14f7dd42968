"""Run the phases of a fit, with progress, a held-out objective and checkpoints."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np
import xarray as xr
from tqdm import tqdm

from ...sound import InputError
from .checkpoints import read_checkpoint, write_checkpoint

STEPS_PER_ROUND = 50
CHECKPOINT_SECONDS = 5.0


class Phase(Protocol):
    """A stretch of learning whose whole state is one pytree of arrays."""

    @property
    def steps(self) -> int: ...

    def begin(self) -> Any: ...

    def advance(self, state: Any, first: int, count: int, rng: np.random.Generator) -> Any: ...

    def score(self, state: Any) -> float:
        """The objective on held-out segments. Lower is better."""


class Trainer:
    """Each round's random numbers come from its place alone, so a resumed fit ends the same."""

    def __init__(self, seed: int, checkpoint: Path | None, progress: bool) -> None:
        self.seed, self.checkpoint, self.progress = seed, checkpoint, progress
        self.history = xr.Dataset()
        self._saved = read_checkpoint(checkpoint) if checkpoint else {}
        self._saved_at = time.monotonic()

    def rng(self, name: str, step: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, step, *name.encode()])

    def run(
        self,
        name: str,
        objective: str,
        phase: Phase,
        round_steps: int = STEPS_PER_ROUND,
        is_done: Callable[[Any], bool] = lambda _: False,
    ) -> Any:
        """Take the phase from where the checkpoint left it to its end, and return its state."""
        state = phase.begin()
        if name in self._saved:
            structure: Any = jax.tree.structure(state)
            leaves = [self._saved[f"{name}.{index}"] for index in range(structure.num_leaves)]
            state, curve = structure.unflatten(leaves), self._saved[name].tolist()
        else:
            curve = [[0, phase.score(state)]]
        step = int(curve[-1][0])
        with tqdm(
            desc=name.replace("_", " "),
            total=phase.steps,
            initial=step,
            unit="step",
            disable=not self.progress,
            mininterval=0.1 if sys.stderr.isatty() else 10,
        ) as bar:
            while step < phase.steps and not is_done(state):
                count = min(round_steps, phase.steps - step)
                state = jax.device_get(phase.advance(state, step, count, self.rng(name, step + 1)))
                step += count
                finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
                curve.append([step, phase.score(state) if finite else np.nan])
                if not np.isfinite(curve[-1][1]):
                    what = "held-out objective is" if finite else "weights are"
                    raise InputError(
                        f"learning diverged in the phase '{name}' by step {step}: the {what} not "
                        "finite. The scales of the priors may be far from those of the data"
                    )
                self._keep(name, state, curve, now=step == phase.steps or is_done(state))
                bar.set_postfix_str(f"held out {curve[-1][1]:.2f}", refresh=False)
                bar.update(count)
        steps, scores = np.array(curve).T
        self.history[name] = xr.DataArray(
            scores, {f"{name}_step": steps.astype(int)}, attrs={"long_name": objective}
        )
        return state

    def _keep(self, name: str, state: Any, curve: list, now: bool) -> None:
        self._saved[name] = np.array(curve)
        self._saved |= {f"{name}.{i}": leaf for i, leaf in enumerate(jax.tree.leaves(state))}
        if self.checkpoint and (now or time.monotonic() - self._saved_at > CHECKPOINT_SECONDS):
            write_checkpoint(self.checkpoint, self._saved)
            self._saved_at = time.monotonic()
