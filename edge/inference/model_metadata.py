"""The settings that a model file stores about itself, as JSON among its ONNX metadata properties."""

import json
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from edge.domain.detection import BLAST

FORMAT_VERSION = 3

# The keys of the ONNX metadata properties.
METADATA_KEY = "blastwatch.card"
SVM_HEAD_KEY = "blastwatch.svm"
CONTEXT_KEY = "blastwatch.context"
FUSION_KEY = "blastwatch.fusion"
EXEMPLARS_KEY = "blastwatch.exemplars"  # Format 2 only.


@dataclass(frozen=True)
class ModelMetadata:
    """A model's settings. The `alias` of each field is its key in the model file, and must not change.

    Attributes:
        name: The model's name, with which its version starts.
        threshold: The blast score from which a candidate is a lesion.
        patch_side: The width and height of the patch classifier's input, in pixels.
        stride: The distance in pixels between the proposal network's output cells, or between sliding windows.
        has_proposal_network: If false, the candidates are sliding windows.
        context_factor: The extent of a patch, as a multiple of its candidate's longer side.
        close_up_side: Format 2 only: the side of the disease classifier's input in pixels, or 0 if there is none.
        uses_half_size: Whether the patches of a large photo are taken from level 1 of its pyramid.
        proposal_threshold: The proposal score from which a candidate is classified.
        min_candidate_count: This many are classified however low their scores are, so that every photo has a score.
        diseases: The patch classifier's classes after the background. The first is blast.
        blast_probability_threshold: The probability of blast among the diseases from which the patch classifier by
            itself labels damage blast. Formats 1 and 2 only.
        damage_threshold: The damage score from which damage that is not labeled blast is reported.
        blast_logit_bias: Format 2 only: logits that are added to blast where the disease classifier sees disease.
        survivor_threshold: The result of `context.compute_survival_scores` from which a candidate survives.
        unsure_threshold: The probability of blast among the diseases from which other damage is labeled unsure.
        precision: The numeric type of the networks.
        default_head: The head that scores lesions, `softmax` or `svm`, unless the configuration names another.
        training: A free-form record of how the model was made.
        format_version: The version of the model file's format.
    """

    name: str = field(metadata={"alias": "name"})
    threshold: float = field(metadata={"alias": "threshold"})
    patch_side: int = field(metadata={"alias": "patch"})
    stride: int = field(metadata={"alias": "stride"})
    has_proposal_network: bool = field(default=True, metadata={"alias": "screened"})
    context_factor: float = field(default=2.0, metadata={"alias": "context"})
    close_up_side: int = field(default=0, metadata={"alias": "close_up"})
    uses_half_size: bool = field(default=False, metadata={"alias": "half_size"})
    proposal_threshold: float = field(default=0.1, metadata={"alias": "screen_threshold"})
    min_candidate_count: int = field(default=16, metadata={"alias": "fewest_candidates"})
    diseases: tuple[str, ...] = field(default=(BLAST,), metadata={"alias": "diseases"})
    blast_probability_threshold: float = field(default=0.5, metadata={"alias": "name_threshold"})
    damage_threshold: float = field(default=0.9, metadata={"alias": "damage_threshold"})
    blast_logit_bias: float = field(default=0.0, metadata={"alias": "blast_lean"})
    survivor_threshold: float = field(default=0.05, metadata={"alias": "survivor_threshold"})
    unsure_threshold: float = field(default=0.25, metadata={"alias": "unsure_threshold"})
    precision: str = field(default="float", metadata={"alias": "precision"})
    default_head: str = field(default="softmax", metadata={"alias": "head"})
    training: dict[str, Any] = field(default_factory=dict, metadata={"alias": "training"})
    format_version: int = field(default=FORMAT_VERSION, metadata={"alias": "format"})

    @classmethod
    def from_json(cls, text: str) -> ModelMetadata:
        """Parse the JSON `text` from a model file.

        Every scan calls this, so it does not use pydantic, which is slow to import. `registry.install_model` uses
        pydantic to check the types of the values once.

        Raises:
            ValueError: The format is too new, a key is missing or unknown, or a value is out of range. The message
                is a clause about the model file.
            TypeError: A value has a type that cannot be compared with its limits.
        """
        stored_values = json.loads(text)
        if "format" not in stored_values:
            raise ValueError("its metadata lacks the key 'format'")
        if stored_values["format"] > FORMAT_VERSION:
            raise ValueError(f"its format {stored_values['format']} needs a newer Blastwatch")

        field_by_key = {model_field.metadata["alias"]: model_field for model_field in fields(cls)}
        for key in stored_values:
            if key not in field_by_key:
                raise ValueError(f"its metadata has the unknown key {key!r}")
        arguments = {}
        for key, model_field in field_by_key.items():
            if key in stored_values:
                arguments[model_field.name] = stored_values[key]
            elif model_field.default is MISSING and model_field.default_factory is MISSING:
                raise ValueError(f"its metadata lacks the key {key!r}")
        if "diseases" in arguments:
            arguments["diseases"] = tuple(arguments["diseases"])

        metadata = cls(**arguments)
        metadata._check_ranges()
        return metadata

    @property
    def is_legacy(self) -> bool:
        """Whether the model is of format 1 or 2, whose decision rule is in `legacy.detection`."""
        return self.format_version < 3

    def to_dict(self) -> dict[str, Any]:
        """Return the values by their keys in the model file."""
        return {model_field.metadata["alias"]: getattr(self, model_field.name) for model_field in fields(self)}

    def to_json(self) -> str:
        """Return the JSON to store in a model file."""
        return json.dumps(self.to_dict())

    def _check_ranges(self) -> None:
        values = self.to_dict()
        for key in ("threshold", "name_threshold", "damage_threshold", "survivor_threshold", "unsure_threshold"):
            if not 0 < values[key] < 1:
                raise ValueError(f"its {key} of {values[key]} is out of range, and must be between 0 and 1")
        for key in ("patch", "stride"):
            if not values[key] > 0:
                raise ValueError(f"its {key} of {values[key]} is out of range, and must be positive")
        if self.diseases[:1] != (BLAST,):
            raise ValueError("its first disease is not blast")
