"""Reading the config file, with errors that name the key and the remedy."""

import difflib
import tomllib
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from photopeak.config.base import Table
from photopeak.config.settings import Settings

_MOST_BYTES = 1_000_000


class ConfigError(ValueError):
    pass


def load(path: Path) -> Settings:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ConfigError(f"{path} is over 1 MB, so it is no config file. Check the path.")
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        return Settings.model_validate(tables, context={"folder": path.absolute().parent})
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from error
    except RecursionError as error:
        raise ConfigError(f"{path} nests its tables too deeply. Flatten them.") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. Text needs straight quotes around it.") from error
    except ValidationError as error:
        raise ConfigError(f"{path}: " + "; ".join(map(_explain, error.errors()[:5]))) from error


def _explain(error: ErrorDetails) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in error["loc"]).lstrip(".")
    if error["type"] == "extra_forbidden":
        typed = str(error["loc"][-1])
        known = {name for table in Table.__subclasses__() for name in table.model_fields}
        if typed in known:
            return f"{key}: this key belongs in another table; move it"
        near = difflib.get_close_matches(typed.lower(), known, n=1)
        return f"{key}: unknown key; " + (f"did you mean '{near[0]}'?" if near else "remove it")
    message = {
        "missing": "this key is required; add it",
        "string_pattern_mismatch": "write a host name or an address, with no spaces",
        "tuple_type": f"this is a list; head each entry [[{key}]]",
    }.get(error["type"], error["msg"].removeprefix("Value error, "))
    return f"{key}: {message}" if key else message
