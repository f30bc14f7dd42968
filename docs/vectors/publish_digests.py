"""Write the digests of the pretrained models into the specification."""

import re
from pathlib import Path

from denscomp.models.loading import load_pretrained, pretrained_names

page = Path(__file__).parents[1] / "specification.md"
rows = "".join(f"| `{name}` | `{load_pretrained(name).digest}` |\n" for name in pretrained_names())
table = r"(\| Name \| Digest \|\n\|---\|---\|\n)(\|.*\n)*"
page.write_text(re.sub(table, lambda found: found[1] + rows, page.read_text("utf-8")), "utf-8")
