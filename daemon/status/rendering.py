"""The pages' templates. Everything put into them is escaped."""

from datetime import date, datetime
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from photopeak.daemon import qa
from photopeak.daemon.node.database import Database


@cache
def _environment() -> Environment:
    environment = Environment(loader=PackageLoader(str(__package__)), autoescape=True, undefined=StrictUndefined)
    environment.filters["when"] = lambda seconds: datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M:%S")
    environment.globals["style"] = files(__package__).joinpath("templates/style.css").read_text("utf-8")
    return environment


def style() -> str:
    return str(_environment().globals["style"])


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def qa_page(database: Database, first: date, last: date, **values: Any) -> str:
    """Whole in itself, so that it can also be saved and mailed."""
    scanners = qa.summarise(database, first, last)
    return render("qa.html", first=first, last=last, columns=qa.COLUMNS, scanners=scanners, plot=qa.plot, **values)
