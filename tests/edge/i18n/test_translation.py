import pytest
from jinja2 import Environment
from markupsafe import Markup

from edge.i18n.catalogs import TRANSLATED_LANGUAGES
from edge.i18n.translation import install_translations, ngettext, use_locale


@pytest.fixture
def environment():
    environment = Environment(autoescape=True)
    install_translations(environment)
    return environment


@pytest.mark.parametrize("language", TRANSLATED_LANGUAGES)
def test_every_language_translates_a_plural(language):
    with use_locale(language):
        text = ngettext("%(count)s photo", "%(count)s photos", 7)
    assert "7" in text
    assert text != "7 photos"


def test_template_uses_the_language_at_render_time(environment):
    template = environment.from_string('{{ get_language() }} {{ _("Leaf blast") }}')
    with use_locale("id"):
        assert template.render() == "id Blas daun"
    assert template.render() == "en Leaf blast"


def test_template_escapes_messages_and_values_but_not_markup(environment):
    template = environment.from_string('{{ _("<%(name)s %(link)s", name=name, link=link) }}')
    assert template.render(name="<b>", link=Markup("<a>")) == "&lt;&lt;b&gt; <a>"


@pytest.mark.parametrize(("arguments", "expected_text"), [("1200", "1,200 photos"), ('99, count="99+"', "99+ photos")])
def test_template_formats_the_count_unless_it_is_given(environment, arguments, expected_text):
    template = environment.from_string('{{ ngettext("%(count)s photo", "%(count)s photos", ' + arguments + ") }}")
    assert template.render() == expected_text
