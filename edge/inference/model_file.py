"""Reading and writing the metadata of a model file without running the model.

Importing `onnx` is slow, so commands import this module only when they need it.
"""

from collections.abc import Mapping
from pathlib import Path

import onnx

from edge.inference.model_metadata import METADATA_KEY, ModelMetadata


def read_model_metadata(path: Path) -> ModelMetadata | None:
    """Return the metadata of the model file at `path`, or None if the file is unreadable or corrupt.

    This avoids the time and memory that ONNX Runtime needs to load the model.
    """
    try:
        model = onnx.load_from_string(path.read_bytes())
        return ModelMetadata.from_json(_get_properties(model)[METADATA_KEY])
    except Exception:  # Protobuf's DecodeError shares no narrower base class with the other errors.
        return None


def embed_metadata(content: bytes, metadata: ModelMetadata, texts: Mapping[str, str | None] | None = None) -> bytes:
    """Return the ONNX file `content` with `metadata` stored in it.

    `texts` gives further properties by key, such as a head's text. None removes a property. Others are retained.
    """
    return replace_properties(content, {**(texts or {}), METADATA_KEY: metadata.to_json()})


def replace_properties(content: bytes, texts: Mapping[str, str | None]) -> bytes:
    """Return the ONNX file `content` with the properties in `texts` set, or removed where the text is None."""
    model = onnx.load_from_string(content)
    properties = _get_properties(model) | dict(texts)
    onnx.helper.set_model_props(model, {key: text for key, text in properties.items() if text is not None})
    return model.SerializeToString()


def _get_properties(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}
