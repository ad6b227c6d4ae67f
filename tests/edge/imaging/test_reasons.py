import gettext

import pytest

from edge.i18n import translation
from edge.imaging import reasons


class UppercaseTranslations(gettext.NullTranslations):
    def gettext(self, message):
        return message.upper()


@pytest.fixture(autouse=True)
def uppercase_translations(monkeypatch):
    monkeypatch.setattr(translation, "load_translations", lambda _: UppercaseTranslations())


def test_a_reason_is_translated_without_its_detail():
    assert reasons.translate_reason(reasons.append_detail(reasons.TOO_SMALL, "9 px")) == "TOO SMALL (9 px)"


def test_an_unknown_reason_is_not_translated():
    assert reasons.translate_reason("100% odd") == "100% odd"
