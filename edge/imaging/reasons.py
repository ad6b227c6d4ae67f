"""The reasons why a photo's status is not `ok`. A reason is stored in English and translated when it is shown."""

from edge.i18n.translation import _

_TRANSLATABLE_REASONS: set[str] = set()


def N_(reason: str) -> str:  # noqa: N802  (gettext's conventional name)
    """Mark `reason` for extraction into the message catalogs, and return it untranslated."""
    _TRANSLATABLE_REASONS.add(reason)
    return reason


# Reasons for the status `unusable`.
TOO_DARK = N_("too dark to judge")
NO_COLOR = N_("no colour: infrared, black and white, or washed out")
WRONG_COLORS = N_("wrong colours: check the camera's infrared filter and white balance")
BLURRED = N_("too blurred to judge")
SMEARED = N_("smeared: part of the picture was lost on its way from the camera")
COVERED = N_("most of the view is hidden: clean the lens")
NO_RICE = N_("no rice in view: check where the camera points")
VIEW_CHANGED = N_("the view has lost most of its rice: check the lens and where the camera points")
FROZEN_FRAME = N_("the same picture as before: the camera is stuck")

# Reasons for the status `failed`.
DAMAGED = N_("damaged or cut off")
UNKNOWN_FORMAT = N_("empty, cut off, or not a JPEG, PNG, TIFF, WebP, BMP, AVIF or HEIC photo")
TOO_LARGE = N_("too large")
TOO_SMALL = N_("too small")
NOT_A_FILE = N_("not an ordinary file")
DECODER_CRASH = N_("it crashes the decoder, or takes too much time or memory")

# The operating system's own messages, which become reasons through `OSError.strerror`.
N_("Permission denied")
N_("Input/output error")


def append_detail(reason: str, detail: object) -> str:
    """Return `reason` followed by `detail` in parentheses."""
    return f"{reason} ({detail})"


def translate_reason(reason: str) -> str:
    """Return the stored `reason` in the current locale. An appended detail or an unknown reason is not translated."""
    base_reason, separator, detail = reason.partition(" (")
    if base_reason not in _TRANSLATABLE_REASONS:
        return reason
    return _(base_reason) + separator + detail
