"""Sphinx's settings. The repository is the source, so a link works alike on the site and in git."""

import re
import shutil
import tomllib
from pathlib import Path

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.util import logging

ROOT = Path(__file__).parents[1]
# Pages and notebooks that are not named here follow those that are, in the manual or the notebooks.
MANUAL = ["model", "corpus", "audio", "results", "priors", "layers", "learning", "posteriors"]
STUDIES = ["replication", "departures", "calibrated", "pitch", "filters", "speed"]
NOTEBOOKS = ["model", "replication", "swap_a_prior", "your_own_layer", "map_and_posterior"]
REFERENCE = ["specification", "api", "source"]
NOTICES = ["CHANGELOG", "NOTICE", "sound/sample/SOURCES"]

project = "denscomp"
release = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
root_doc = "README"
include_patterns = ["README.md", "docs/*.md", "notebooks/*.ipynb", *(f"{n}.md" for n in NOTICES)]
exclude_patterns = ["build", "out", ".*"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"

default_role = "code"
autodoc_default_options = {"members": True}
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
napoleon_use_ivar = True
napoleon_use_rtype = False
add_module_names = False

html_theme = "furo"
html_title = f"{project} {release}"
html_math_renderer = "mathml"
html_show_copyright = False
html_copy_source = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]


def contents():
    def listed(folder, suffix, first, elsewhere=()):
        found = sorted(path.stem for path in (ROOT / folder).glob(f"*{suffix}"))
        names = [name for name in dict.fromkeys([*first, *found]) if name in found]
        return [f"{folder}/{name}" for name in names if name not in elsewhere]

    return {
        "Manual": listed("docs", ".md", MANUAL, STUDIES + REFERENCE),
        "Notebooks": listed("notebooks", ".ipynb", NOTEBOOKS),
        "Studies": [f"docs/{name}" for name in STUDIES],
        "Reference": [*(f"docs/{name}" for name in REFERENCE), *NOTICES],
    }


def add_contents(app, name, source):
    if name == root_doc:
        parts = contents()
        # A site has no listing of a folder.
        source[0] = re.sub(r"\]\(notebooks/?\)", f"]({parts['Notebooks'][0]}.ipynb)", source[0])
        for caption, pages in parts.items():
            lines = ["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```", ""]
            source[0] += "\n".join(lines)


def keep_plain(app, what, name, item, options, lines):
    """Docstrings are plain text but for `code`, so |u| is no substitution."""
    for index, line in enumerate(lines):
        parts = re.split(r"(`[^`]*`)", line)
        parts[::2] = (re.sub(r"([|*])", r"\\\1", part) for part in parts[::2])
        parts[2::2] = (re.sub(r"^(?=[\w(])", r"\\ ", part) for part in parts[2::2])
        lines[index] = "".join(parts)


def write_math(writer, node):
    """As MathML, which browsers draw with no script from elsewhere."""
    block = isinstance(node, nodes.math_block)
    try:
        mathml = tex2mathml(node.astext(), as_block=block)
    except MathError as error:
        logging.getLogger(__name__).warning("%s", error, location=node)
        mathml = ""
    # Browsers leave no space after a function's name.
    mathml = re.sub("<mo>(&ApplyFunction;|\u2061)", r'<mo rspace="0.15em">\1', mathml)
    writer.body.append(f'<div class="math">{mathml}</div>' if block else mathml)
    raise nodes.SkipNode


def add_index(app, error):
    if not error:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.add_html_math_renderer("mathml", (write_math, None), (write_math, None))
    app.connect("source-read", add_contents)
    app.connect("autodoc-process-docstring", keep_plain, priority=400)
    app.connect("build-finished", add_index)
