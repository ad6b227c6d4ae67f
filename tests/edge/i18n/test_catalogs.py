import pytest
from babel.messages import Catalog

from edge.i18n.catalogs import (
    TRANSLATED_LANGUAGES,
    extract_messages,
    find_faults,
    find_placeholders,
    list_forms,
    read_catalog,
)


@pytest.fixture(scope="module")
def project_template():
    return extract_messages()


@pytest.fixture
def sample_template(tmp_path):
    """The strings of a package with one Python file and one Jinja template."""
    (tmp_path / "page/templates").mkdir(parents=True)
    (tmp_path / "a.py").write_text('_("Hello %(name)s", name=1)')
    (tmp_path / "page/templates/b.html").write_text('{{ ngettext("A photo", "%(count)s photos", 2) }}')
    return extract_messages(tmp_path)


@pytest.mark.parametrize(
    ("greeting", "plural_forms", "flags", "expected_faults"),
    [
        ("%(name)s, 100%%", ("%(count)s", "%(count)s"), [], []),
        ("", ("%(count)s", ""), [], ["missing", "missing"]),
        ("%(name)s", ("%(count)s", "%(count)s"), ["fuzzy"], ["fuzzy"]),
        ("%(nama)s", ("isa", "%(count)s"), [], ["wrong placeholder"] * 2),
        ("%(name)s 100%", ("%(count)", "%(count)s"), [], ["wrong placeholder"] * 2),
    ],
)
def test_missing_or_fuzzy_string_or_wrong_placeholder_is_found(
    sample_template, greeting, plural_forms, flags, expected_faults
):
    catalog = Catalog("fil")
    catalog.add("Hello %(name)s", greeting, flags=flags)
    catalog.add(("A photo", "%(count)s photos"), plural_forms)
    fault_kinds = [fault.partition(":")[0] for fault in find_faults(sample_template, catalog)]
    assert fault_kinds == expected_faults


def test_no_english_string_has_a_lone_percent_sign(project_template):
    forms = []
    for message in project_template:
        forms += list_forms(message.id)
    assert "Sign in" in forms
    assert [form for form in forms if "%" in find_placeholders(form)] == []


@pytest.mark.parametrize("language", TRANSLATED_LANGUAGES)
def test_every_string_is_translated_with_its_placeholders(project_template, language):
    faults = list(find_faults(project_template, read_catalog(language)))
    assert faults == [], "Run `make messages`, and translate these."


@pytest.mark.parametrize("language", TRANSLATED_LANGUAGES)
def test_catalog_declares_the_plural_forms_of_its_language(language):
    assert read_catalog(language).plural_forms == Catalog(language).plural_forms
