"""Self-contained HTML pages. Their wording is in templates/."""

import base64
from typing import Any

import jinja2

from edl.reporting import tables


def render_page(template: str, **content: Any) -> str:
    loader = jinja2.PackageLoader("edl.reporting")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["data_url"] = lambda png: "data:image/png;base64," + base64.b64encode(png).decode()
    return environment.get_template(template).render(content, tables=tables)
