"""The tool behind `make messages`, which updates each catalog with the strings in the code and the templates.

Run it as `python -m edge.i18n.catalogs [LANGUAGE...]`.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from babel.messages import Catalog, Message, pofile
from babel.messages.extract import extract_from_dir

from edge.i18n.translation import LANGUAGE_NAMES, get_catalog_path

TRANSLATED_LANGUAGES = [language for language in LANGUAGE_NAMES if language != "en"]

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_TEMPLATE_PATTERN = "**/templates/**"
_EXTRACTION_METHODS = [("**.py", "python"), (_TEMPLATE_PATTERN, "jinja2.ext:babel_extract")]
_PLACEHOLDER = re.compile(r"%(?:\(\w+\)[\d.]*[a-z])?")
_MAX_PRINTED_FAULTS = 5  # for each language


def extract_messages(package_directory: Path = _PACKAGE_DIRECTORY) -> Catalog:
    """Return a template catalog of the translatable strings under `package_directory`.

    A comment that starts with "Translators:" is copied to the catalog with the string below it.
    """
    template = Catalog()
    for file_name, line_number, message, comments, _context in extract_from_dir(
        package_directory,
        _EXTRACTION_METHODS,
        {_TEMPLATE_PATTERN: {"silent": "false"}},
        keywords={"_": None, "N_": None, "ngettext": (1, 2)},
        comment_tags=["Translators:"],
        strip_comment_tags=True,
        directory_filter=lambda directory: not directory.endswith("__pycache__"),
    ):
        location = (f"{package_directory.name}/{file_name}", line_number)
        template.add(message, locations=[location], auto_comments=comments)
    return template


def read_catalog(language: str) -> Catalog:
    """Return the catalog for `language`.

    Raises:
        OSError: The .po file cannot be read.
        babel.messages.pofile.PoFileError: The .po file is malformed.
    """
    with get_catalog_path(language).open("rb") as stream:
        return pofile.read_po(stream, locale=language, abort_invalid=True)


def update_catalog(language: str, template: Catalog) -> Catalog:
    """Rewrite the .po file for `language` with the strings of `template`, and return the new catalog.

    A changed string keeps its old translation, marked fuzzy, which is not shown until someone has checked it.
    """
    catalog = read_catalog(language)
    catalog.update(template, update_creation_date=False)
    with get_catalog_path(language).open("wb") as stream:
        pofile.write_po(stream, catalog, width=0, include_lineno=False, ignore_obsolete=True)
    return catalog


def find_faults(template: Catalog, catalog: Catalog) -> Iterator[str]:
    """Describe each string of `template` whose translation in `catalog` is missing, fuzzy or has wrong placeholders."""
    for source_message in template:
        if not source_message.id:  # the catalog's header
            continue
        fault = _check_translation(source_message, catalog)
        if fault:
            yield f"{fault}: {source_message.id!r}"


def _check_translation(source_message: Message, catalog: Catalog) -> str | None:
    """Return what is wrong with the translation of `source_message` in `catalog`, or None."""
    translation = catalog.get(source_message.id)
    if translation is None or translation.id != source_message.id:
        return "missing"
    translated_forms = list_forms(translation.string or "")
    expected_form_count = catalog.num_plurals if source_message.pluralizable else 1
    if len(translated_forms) != expected_form_count or not all(translated_forms):
        return "missing"
    if translation.fuzzy:
        return "fuzzy"
    expected_placeholders = find_placeholders(list_forms(source_message.id)[-1])
    if any(find_placeholders(form) != expected_placeholders for form in translated_forms):
        return "wrong placeholder"
    return None


def list_forms(text: str | tuple[str, ...] | list[str]) -> list[str]:
    """Return the plural forms of a message's id or translation, `text`. A plain string has one form."""
    return [text] if isinstance(text, str) else list(text)


def find_placeholders(text: str) -> set[str]:
    """Return the placeholders in `text`. A lone percent sign counts as one, because it would break formatting."""
    return set(_PLACEHOLDER.findall(text.replace("%%", "")))


def main() -> None:
    """Update the catalogs of the languages on the command line, or all of them, and print their faults."""
    template = extract_messages()
    for language in sys.argv[1:] or TRANSLATED_LANGUAGES:
        catalog = update_catalog(language, template)
        faults = list(find_faults(template, catalog))
        print(f"{get_catalog_path(language)}: {len(faults)} of {len(template)} strings need work")
        for fault in faults[:_MAX_PRINTED_FAULTS]:
            print(f"  {fault}")


if __name__ == "__main__":
    main()
