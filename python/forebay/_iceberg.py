"""PyIceberg's arguments, as the engine takes them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from forebay import _arguments
from forebay._arguments import Path


def table(
    identifier: str, catalog_name: str | None, catalog_properties: Mapping[str, Any] | None, location: Path | None
) -> dict[str, Any]:
    return {
        "name": identifier,
        "catalog_name": catalog_name,
        "catalog_properties": properties(catalog_properties),
        "location": None if location is None else _arguments.path(location),
    }


def properties(given: Mapping[str, Any] | None) -> dict[str, str]:
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in (given or {}).items()}


def fields(spec: Any) -> list[Any]:
    """The fields of a `PartitionSpec` or a `SortOrder`, or text such as `"month(ts)"`, alone or in a list."""
    listed = [] if spec is None else [spec] if isinstance(spec, str) else getattr(spec, "fields", spec)
    return [field if isinstance(field, str) else json.loads(field.model_dump_json()) for field in listed]
