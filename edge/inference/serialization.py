"""Storing a record of arrays as text, because ONNX metadata holds only strings.

The text is a compressed NumPy `.npz` archive in Base64.
"""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np


def encode_fields(record: object, field_by_key: Mapping[str, str]) -> str:
    """Return the text for `record`. `field_by_key` gives the field that is stored under each key."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **{key: getattr(record, field) for key, field in field_by_key.items()})
    return base64.b64encode(buffer.getvalue()).decode()


def decode_fields(text: str, field_by_key: Mapping[str, str]) -> dict[str, Any]:
    """Return the values in `text` by the field names in `field_by_key`. Scalars are returned as Python numbers.

    Raises:
        ValueError: `text` has a key that is not in `field_by_key`.
    """
    archive = np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)
    value_by_field = {}
    for key, array in archive.items():
        if key not in field_by_key:
            raise ValueError(f"its head has the unknown array {key!r}")
        value_by_field[field_by_key[key]] = array if array.ndim else array.item()
    return value_by_field
