"""The records that lesion detection returns, and the class labels that they use."""

from dataclasses import dataclass

from edge.i18n.translation import _

BLAST = "blast"
OTHER = "other"  # Damage that belongs to no named disease.
UNSURE = "unsure"  # Damage that may be blast.
NO_DAMAGE = "none"

# The classes of the shipped model, in the order of its outputs.
DISEASES = (BLAST, "brown_spot", "bacterial_blight", "sheath_blight", OTHER)
# Every diagnosis of the shipped model except NO_DAMAGE.
DAMAGE_LABELS = (*DISEASES, UNSURE)


@dataclass(frozen=True)
class Lesion:
    """A detected lesion. Its box is in pixels of the upright photo, measured from the top left corner."""

    x: int
    y: int
    w: int
    h: int
    score: float
    disease: str = BLAST  # A class label of the model, or UNSURE.

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The box as (left, top, right, bottom)."""
        return self.x, self.y, self.x + self.w, self.y + self.h


@dataclass(frozen=True)
class Detection:
    """The detector's result for one photo.

    Attributes:
        score: The highest blast score in the photo, even if it is below the model's threshold.
        lesions: Blast lesions, in descending order of score.
        subthreshold_lesions: Blast candidates whose scores are slightly below the threshold.
        is_crowded: Whether the candidate limit was reached, in which case the photo may have more lesions.
        other_lesions: Damage that is another disease or UNSURE, in descending order of score.
        diagnosis: The label of the whole photo: a disease, UNSURE or NO_DAMAGE.
        plant_cover: The fraction of the photo that shows plants, or None if the model does not estimate it.
        has_rice: False if the model recognized the photo as one of something else.
    """

    score: float = 0.0
    lesions: tuple[Lesion, ...] = ()
    subthreshold_lesions: tuple[Lesion, ...] = ()
    is_crowded: bool = False
    other_lesions: tuple[Lesion, ...] = ()
    diagnosis: str = NO_DAMAGE
    plant_cover: float | None = None
    has_rice: bool = True


def get_disease_name(label: str) -> str:
    """Return the display name of `label` in the current locale, or `label` itself for a custom model's class."""
    display_names = {
        BLAST: _("Leaf blast"),
        "brown_spot": _("Brown spot"),
        "bacterial_blight": _("Bacterial blight"),
        "sheath_blight": _("Sheath blight"),
        OTHER: _("Other damage"),
        UNSURE: _("May be blast"),
        NO_DAMAGE: _("No damage seen"),
    }
    return display_names.get(label, label)
