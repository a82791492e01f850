"""Filling the package's HTML templates. All text is escaped."""

from functools import cache
from typing import Any


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Any:
    from jinja2 import Environment, PackageLoader

    return Environment(loader=PackageLoader("udctoolbox.reports"), autoescape=True, trim_blocks=True)
