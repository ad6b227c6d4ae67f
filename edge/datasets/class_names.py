"""Resolving class names to labels.

A *class name* is the text that a dataset uses, such as "2_Rice___Leaf_Blast", in a label file or as a directory name.
A *label* is its canonical form: a key of `SYNONYMS_BY_LABEL`, a custom class, or `IGNORE`. A class name is matched as
a whole and never by one of its words, so "blast resistant" is not blast.
"""

import difflib
import functools
import re
import unicodedata
from collections.abc import Mapping

from edge.domain.detection import BLAST, OTHER
from edge.system.errors import UserError

type LabelMapping = Mapping[str, str]  # from `--label NAME=MEANING`: a label or a split for each name

HEALTHY = "healthy"
IGNORE = "ignore"
MIN_TYPO_SIMILARITY = 0.8  # the `difflib` ratio from which one name counts as a misspelling of another

# The built-in class names of each label, separated by commas.
SYNONYMS_BY_LABEL = {
    BLAST: "blast, positive, positives, pos, pyricularia, pyricularia oryzae, magnaporthe oryzae, piricularia, brusone,"
    " blas, đạo ôn, đạo ôn lá, 稻瘟病, 叶瘟, 叶瘟病, いもち病, 葉いもち, ব্লাস্ট",
    HEALTHY: "healthy, normal, negative, negatives, neg, background, not blast, no blast, non blast, blast free,"
    " no disease, disease free, no lesion, no lesions, sehat, khỏe mạnh, khoẻ mạnh, 健康, 健全",
    "brown_spot": "brown spot, brown spots, brown leaf spot, bipolaris oryzae, bercak coklat, bercak cokelat, đốm nâu,"
    " 胡麻斑病, ごま葉枯病",
    "bacterial_blight": "bacterial blight, bacterial leaf blight, blb, hawar daun bakteri, bạc lá, 白叶枯病, 白葉枯病",
    "sheath_blight": "sheath blight, rhizoctonia solani, hawar pelepah, khô vằn, 纹枯病, 紋枯病",
    OTHER: "other, others, other diseases, neck blast, node blast, panicle blast, collar blast, hispa, scald, tungro,"
    " false smut, smut, kernel smut, narrow brown, narrow brown spot, narrow brown leaf spot, streak, bacterial streak,"
    " bacterial leaf streak, bacterial panicle blight, sheath rot, sheath blight or rot, stem rot, bakanae, dead heart,"
    " downy mildew, grassy stunt, ragged stunt, planthopper, brown planthopper, bph, stem borer, leaf folder,"
    " leaf roller, gall midge, thrips, whorl maggot, nitrogen deficiency, phosphorus deficiency, potassium deficiency,"
    " zinc deficiency",
}
# Affixes that do not change the label: "2_Rice___Leaf_Blast_disease" is blast.
_NEUTRAL_PREFIX = re.compile(r"^(rice|paddy|leaf|bệnh|penyakit|水稻)")
_NEUTRAL_SUFFIX = re.compile(r"(rice|paddy|leaf|leaves|plants?|disease|lesions?|photos|images|daun)$")
_NUMBER_PREFIX = re.compile(r"^\d{1,3}[_.-][ _]*")
_WORD_SEPARATORS = re.compile(r"(?<=[^ _.-])[ _.-]+(?=[^ _.-])")


def normalize_name(name: str) -> str:
    """Return `name` case-folded and without separators between its words: "Leaf_Blast" gives "leafblast"."""
    folded_name = unicodedata.normalize("NFKC", name).casefold()
    return _WORD_SEPARATORS.sub("", folded_name.strip().strip("_"))


def split_words(name: str) -> list[str]:
    """Return the case-folded alphabetic words of `name`, splitting camel case too."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+", spaced_name.casefold())


_LABELS_BY_NORMALIZED_NAME = {
    normalize_name(synonym): label for label, synonyms in SYNONYMS_BY_LABEL.items() for synonym in synonyms.split(",")
}


@functools.cache
def get_builtin_label(name: str) -> str | None:
    """Return the label of `name` in `SYNONYMS_BY_LABEL`, ignoring numbering and neutral affixes, or else None."""
    # A breadth-first search that strips one affix at each step. The list grows during the loop.
    variants = [normalize_name(_NUMBER_PREFIX.sub("", name))]
    for variant in variants:
        if variant in _LABELS_BY_NORMALIZED_NAME:
            return _LABELS_BY_NORMALIZED_NAME[variant]
        for affix in (_NEUTRAL_PREFIX, _NEUTRAL_SUFFIX):
            stripped_variant = affix.sub("", variant)
            if stripped_variant not in variants:
                variants.append(stripped_variant)
    return None


def get_mapped_label(name: str, label_mapping: LabelMapping) -> str | None:
    """Return the value of `name` in `label_mapping`, or else that of the first key with the same normalized form."""
    if label_mapping.get(name):
        return label_mapping[name]
    for key, label in label_mapping.items():
        if normalize_name(key) == normalize_name(name):
            return label
    return None


def check_mapping_for_typos(label_mapping: LabelMapping, dataset_names: set[str]) -> None:
    """Check that no key of `label_mapping` is a misspelling of a built-in class name in `dataset_names`.

    Such a key would silently leave that class with the built-in label that the user meant to override.

    Raises:
        UserError: A key matches none of `dataset_names`, but is close to one.
    """
    normalized_names = {normalize_name(name) for name in dataset_names}
    overridable_names = {
        normalize_name(name): name
        for name in dataset_names
        if get_builtin_label(name) and not get_mapped_label(name, label_mapping)
    }
    for key in label_mapping:
        if normalize_name(key) in normalized_names:
            continue
        matches = difflib.get_close_matches(normalize_name(key), overridable_names, n=1, cutoff=MIN_TYPO_SIMILARITY)
        if matches:
            suggestion = overridable_names[matches[0]]
            raise UserError(f"--label: no class or folder is named {key!r}. Did you mean {suggestion!r}?")
