"""Translated strings, plurals, numbers and dates in the current language.

Every string that a grower reads is written in English inside `_()` or `ngettext()`, with `%(name)s` placeholders,
and is translated when it is shown or sent. `use_locale` selects the language for the current thread.

Babel and Jinja are imported inside the functions that use them, to keep commands quick to start.
"""

import functools
import gettext
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date, datetime
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from jinja2 import Environment

# Not a `type` statement, because configuration validation reads the choices with `typing.get_args`.
Language = Literal["en", "bn", "fil", "id", "ja", "vi", "zh"]
LANGUAGE_NAMES: dict[Language, str] = {
    "en": "English",
    "bn": "বাংলা",
    "fil": "Filipino",
    "id": "Bahasa Indonesia",
    "ja": "日本語",
    "vi": "Tiếng Việt",
    "zh": "中文",
}

_CATALOG_DIRECTORY = Path(__file__).with_name("locale")
_current_language: ContextVar[Language] = ContextVar("language", default="en")


@contextmanager
def use_locale(language: Language) -> Iterator[None]:
    """Make `language` the current language of this thread during the `with` block."""
    token = _current_language.set(language)
    try:
        yield
    finally:
        _current_language.reset(token)


def get_language() -> Language:
    """Return the code of the current language."""
    return _current_language.get()


def get_babel_locale() -> str:
    """Return Babel's locale identifier for the current language."""
    language = get_language()
    return "en_001" if language == "en" else language  # international English puts the day before the month


def get_catalog_path(language: str) -> Path:
    """Return the path of the .po file for `language`."""
    return _CATALOG_DIRECTORY / f"{language}.po"


@functools.cache
def load_translations(language: Language) -> gettext.NullTranslations:
    """Return the translations for `language`, compiled in memory so that an edited .po file needs no build step."""
    if language == "en":
        return gettext.NullTranslations()
    from babel.messages import mofile, pofile

    with get_catalog_path(language).open("rb") as stream:
        catalog = pofile.read_po(stream)
    compiled_catalog = BytesIO()
    mofile.write_mo(compiled_catalog, catalog)
    compiled_catalog.seek(0)
    return gettext.GNUTranslations(compiled_catalog)


def _(message: str, /, **values: object) -> str:
    """Translate `message` into the current language, and fill its placeholders from `values`."""
    return load_translations(get_language()).gettext(message) % values


def ngettext(singular: str, plural: str, count: int, /, **values: object) -> str:
    """Translate the form of a message that suits `count`, and fill its placeholders from `values`.

    The placeholder `%(count)s` defaults to `count` with its thousands grouped.
    """
    message = load_translations(get_language()).ngettext(singular, plural, count)
    return message % ({"count": format_number(count)} | values)


def format_number(value: float, decimals: int = 0) -> str:
    """Format `value` for the current language, with its thousands grouped and exactly `decimals` decimal digits."""
    from babel.numbers import format_decimal

    fraction_pattern = "." + "0" * decimals if decimals else ""
    return format_decimal(value, f"#,##0{fraction_pattern}", get_babel_locale())


def format_date(value: date, with_year: bool = False) -> str:
    """Format the date `value` for the current language, such as "2 Jan" or, `with_year`, "2 Jan 2027"."""
    from babel.dates import format_skeleton

    noon = datetime(value.year, value.month, value.day, 12)  # noqa: DTZ001  (only its date is shown)
    return format_skeleton("yMMMd" if with_year else "MMMd", noon, locale=get_babel_locale())


def format_datetime(timestamp: datetime, with_year: bool = False) -> str:
    """Format `timestamp` to the minute in its own time zone, such as "2 Jan 14:05"."""
    return f"{format_date(timestamp, with_year)} {timestamp:%H:%M}"


def install_translations(environment: Environment) -> None:
    """Add Jinja's i18n extension to `environment`, which must autoescape.

    Templates get `_`, `ngettext`, `format_number`, `format_date`, `format_datetime` and `get_language`, which all use
    the language that is current during rendering. `_` and `ngettext` return markup, in which the translation and the
    placeholder values are escaped. A value that is already markup, such as a link, is inserted unchanged.
    """
    from jinja2 import pass_context
    from markupsafe import escape

    # The extension treats a translation as trusted HTML, but the catalogs hold plain text.
    def translate_singular(message: str) -> str:
        return escape(load_translations(get_language()).gettext(message))

    def translate_plural(singular: str, plural: str, count: int) -> str:
        return escape(load_translations(get_language()).ngettext(singular, plural, count))

    environment.add_extension("jinja2.ext.i18n")
    environment.install_gettext_callables(translate_singular, translate_plural, newstyle=True)  # type: ignore[attr-defined]
    extension_ngettext: Any = environment.globals["ngettext"]

    # The extension supplies only an unformatted `%(num)s`, whereas the catalogs use `%(count)s`.
    @pass_context
    def translate_with_count(context: object, singular: str, plural: str, count: int, /, **values: object) -> str:
        values.setdefault("count", format_number(count))
        return extension_ngettext(context, singular, plural, count, **values)

    environment.globals.update(
        ngettext=translate_with_count,
        format_number=format_number,
        format_date=format_date,
        format_datetime=format_datetime,
        get_language=get_language,
    )
