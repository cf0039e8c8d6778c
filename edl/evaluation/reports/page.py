"""Self-contained HTML pages. Their wording is in templates/."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from edl.evaluation.reports import tables

TEMPLATES = Path(__file__).with_name("templates")


def render_page(template: str | Path, **content: Any) -> str:
    """Fill in a template, given by its name in templates/ or by its path. It may extend base.html."""
    path = TEMPLATES / template
    loader = jinja2.FileSystemLoader([path.parent, TEMPLATES])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["data_url"] = lambda png: "data:image/png;base64," + base64.b64encode(png).decode()
    return environment.get_template(path.name).render(content, tables=tables)
