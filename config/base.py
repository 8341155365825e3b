"""What every table of the config has in common."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


def listed(value: Any) -> Any:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get("folder", Path()) / path.expanduser()


Texts = Annotated[tuple[str, ...], BeforeValidator(listed)]
Place = Annotated[Path, AfterValidator(_beside_config)]
"""A path. A relative one starts from the config file's folder."""


def fits(text: str, patterns: tuple[str, ...]) -> bool:
    """Whether all of `text` fits one of `patterns`, with * and ? as wildcards and case ignored."""
    return any(fnmatchcase(text.casefold(), pattern.casefold().replace("[", "[[]")) for pattern in patterns)
