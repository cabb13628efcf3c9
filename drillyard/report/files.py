"""From a template to a page on disk. Templates escape all but the charts."""

import os
from pathlib import Path
from typing import Any

import jinja2

from drillyard import __version__
from drillyard.errors import InputError
from drillyard.system.files import user_path, write_atomically


def page_path(out: str | os.PathLike[str], flag: str) -> Path:
    path = user_path(out)
    # The suffix also keeps a typing error from replacing a config or a model.
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report to {path}. Give {flag} a file that ends in .html.")
    return path


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("drillyard.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(version=__version__, **values)


def save_page(path: Path, page: str, flag: str) -> None:
    try:
        write_atomically(path, page.encode(errors="replace"))  # A folder's name need not be valid Unicode.
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place with {flag}.") from error
