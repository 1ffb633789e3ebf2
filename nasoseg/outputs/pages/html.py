"""HTML pages that need no other file and no network."""

import json
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nasoseg import DISCLAIMER, __version__


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


def embedded(page: str, name: str) -> Any:
    """What a page holds as JSON under the id `name`, or None."""
    _, found, rest = page.partition(f'<script type="application/json" id="{name}">')
    return json.loads(rest.partition("</script>")[0]) if found else None


@cache
def _environment() -> Environment:
    loader = PackageLoader("nasoseg.outputs.pages")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(
        disclaimer=DISCLAIMER,
        version=__version__,
        # Unlike Jinja's include, this does not read a script's braces as a template's.
        inline=lambda name: Markup(loader.get_source(environment, name)[0]),
    )
    return environment
