"""HTML pages that need no other file and no network."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nasoseg import DISCLAIMER, __version__


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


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
