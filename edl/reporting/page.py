"""Self-contained HTML pages."""

import base64
from typing import Any, NamedTuple

import jinja2


class Picture(NamedTuple):
    title: str
    reading: str
    png: bytes

    @property
    def address(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


def render_page(template: str, **content: Any) -> str:
    loader = jinja2.PackageLoader("edl.reporting")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.get_template(template).render(content)
