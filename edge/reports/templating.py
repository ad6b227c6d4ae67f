"""What the self-contained HTML files share: the Jinja environment, and images embedded as data URLs."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader

from edge.i18n.translation import install_translations


def create_template_environment(**options: Any) -> Environment:
    """Create an autoescaping, translating environment for this package's templates, with extra Jinja `options`."""
    environment = Environment(loader=PackageLoader("edge.reports"), autoescape=True, **options)
    install_translations(environment)
    return environment


def encode_data_url(jpeg: bytes) -> str:
    """Return `jpeg` as a `data:` URL."""
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
