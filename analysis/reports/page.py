"""A self-contained HTML report, with its figures as PNG and PDF and its numbers as JSON."""

import base64
import io
import json
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import soundfile
from matplotlib.figure import Figure

from ...models import FittedModel
from ...models.fitted import fingerprint
from ...models.netcdf import library_versions, read_model_file
from ...models.outputs import check_writable, write_bytes
from ...models.summary import html_summary
from ...sound import InputError
from .claims import Claim
from .folder import PAGE, RESULTS, Save, replace_report

DOTS_PER_INCH = 110


class Page(type(Path())):  # type: ignore[misc]
    """The path of a report, which shows what was found in Jupyter."""

    found: tuple[str, Sequence[str]] | None = None

    def _repr_html_(self) -> str | None:
        if self.found is None:  # A path that was derived from it.
            return None
        lines = {f"{number}.": line for number, line in enumerate(self.found[1], 1)}
        return html_summary(self.found[0], lines | {"Report": str(self)})


class Report:
    """Collects blocks in order. Nothing is written until all of them have been made.

    Every string is plain text, and is escaped in the page.
    """

    def __init__(self, title: str, folder: str | os.PathLike) -> None:
        self.title, self.path = title, Page(folder, PAGE)
        self._blocks: list[dict[str, Any]] = []
        self._files: dict[str, bytes] = {}
        self._attached: dict[str, Save] = {}
        self._models: tuple[FittedModel, ...] = ()
        self._digests: list[str] = []
        check_writable(self.path)

    def attach(self, file_name: str, save: Save) -> None:
        """Have `save(path)` write a file, such as a model, along with the page."""
        self._attached[file_name] = save

    def about(self, *models: FittedModel, learned_here: bool = False) -> None:
        """Name these models by their digests.

        Unless they were learned here they are inputs, so one that the last report wrote stays.
        """
        self._digests = list(map(fingerprint, models))
        self._models = () if learned_here else models

    def summary(self, found: Sequence[str], look_at: str) -> None:
        """Open the page with what was found, in a few lines, and where to look."""
        self.path.found = self.title, found
        self._blocks.insert(0, {"kind": "summary", "lines": found, "text": look_at})

    def heading(self, text: str) -> None:
        self._blocks.append({"kind": "heading", "text": text})

    def text(self, text: str) -> None:
        self._blocks.append({"kind": "text", "text": text})

    def command(self, text: str) -> None:
        self._blocks.append({"kind": "command", "text": text})

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[Any]], caption: str = ""
    ) -> None:
        self._blocks.append(
            {"kind": "table", "header": header, "rows": list(rows), "text": caption}
        )

    def claims(self, claims: Sequence[Claim]) -> None:
        self._blocks.append({"kind": "claims", "claims": claims})

    def figure(self, name: str, figure: Figure, caption: str) -> None:
        for suffix, metadata in (("pdf", {"CreationDate": None}), ("png", None)):
            content = io.BytesIO()
            figure.savefig(content, format=suffix, dpi=DOTS_PER_INCH, metadata=metadata)
            self._files[f"{name}.{suffix}"] = content.getvalue()
        self.image(f"{name}.png", content.getvalue(), caption)

    def image(self, file_name: str, content: bytes, caption: str) -> None:
        self._files[file_name] = content
        source = _data_uri(f"image/{Path(file_name).suffix[1:]}", content)
        self._blocks.append({"kind": "image", "source": source, "text": caption})

    def sounds(self, sounds: dict[str, np.ndarray], rate: int, caption: str) -> None:
        """Players for sounds that share one gain, so that their levels can be compared."""
        peak = max(np.abs(samples).max() for samples in sounds.values()) or 1.0
        players = []
        for label, samples in sounds.items():
            soundfile.write(content := io.BytesIO(), 0.9 * samples / peak, rate, format="WAV")
            players.append((label, _data_uri("audio/wav", content.getvalue())))
        self._blocks.append({"kind": "sounds", "players": players, "text": caption})

    def write(self, results: dict[str, Any]) -> Path:
        """Replace the folder's last report, whole or not at all. Return the page's path."""
        templates = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
        template = jinja2.Environment(loader=templates, autoescape=True).get_template("report.html")
        made_with = {"model_digests": self._digests, "versions": library_versions()}
        page = template.render(title=self.title, blocks=self._blocks, **made_with)
        numbers = json.dumps(jsonable(results | made_with), indent=1)
        texts = {RESULTS: numbers, PAGE: page}
        contents = self._files | {
            name: text.encode(errors="replace") for name, text in texts.items()
        }
        files = {name: partial(write_bytes, content=content) for name, content in contents.items()}
        replace_report(self.path.parent, self._attached | files, self._holds_its_model)
        return self.path

    def _holds_its_model(self, path: Path) -> bool:
        if not self._models or path.suffix != ".nc":
            return False
        with suppress(InputError), read_model_file(path, "hierarchical", "linear") as (tree, _, _):
            saved = tree.dataset
            if tree.attrs["kind"] == "linear":  # A report knows it with unit columns.
                saved = saved.assign(A=saved.A / np.linalg.norm(saved.A, axis=0))
            for model in self._models:
                own = model.weights_dataset()
                if all(np.array_equal(saved[name], own[name]) for name in own if name in saved):
                    return True
        return False


def jsonable(value: Any) -> Any:
    """Plain lists, dicts and numbers. JSON has no NaN or infinity, so those become null."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if hasattr(value, "data_vars"):
        value = {name: variable.values for name, variable in value.variables.items()}
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
