"""The rule language of a route's `match`. Rules are data: nothing in them is ever evaluated as code."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from photopeak.config.base import fits, listed

Lookup = Callable[[str], Sequence[str]]
"""The values that a series has under a key: none if it is absent or empty."""

SENDER = "sender"
_DEEPEST = 8


def _number(text: str | float) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


@dataclass(frozen=True)
class Test:
    """Holds if any one of the key's values passes every condition given."""

    key: str
    equals: tuple[str | float, ...] = ()
    pattern: tuple[str, ...] = ()
    min: float | None = None
    max: float | None = None
    present: bool = True

    def _passes(self, value: str) -> bool:
        number = _number(value)
        return (
            (not self.equals or any(one == (value if isinstance(one, str) else number) for one in self.equals))
            and (not self.pattern or fits(value, self.pattern))
            and (self.min is None or (number is not None and number >= self.min))
            and (self.max is None or (number is not None and number <= self.max))
        )

    def miss(self, lookup: Lookup) -> str | None:
        values = lookup(self.key)
        if any(map(self._passes, values)) == self.present:
            return None
        found = ", ".join(map(repr, values[:6])) or "empty"
        return f"{self.key} is {found}, not {self._wanted()}"

    def _wanted(self) -> str:
        parts = [
            " or ".join(map(repr, self.equals)),
            "like " + " or ".join(map(repr, self.pattern)) if self.pattern else "",
            "" if self.min is None else f"at least {self.min:g}",
            "" if self.max is None else f"at most {self.max:g}",
        ]
        return " and ".join(filter(None, parts)) or ("present" if self.present else "absent")

    def __str__(self) -> str:
        return f"{self.key} is {self._wanted()}"

    def keys(self) -> Iterator[str]:
        yield self.key


@dataclass(frozen=True)
class Rule:
    how: Literal["all", "any", "not"] = "all"
    parts: tuple[Rule | Test, ...] = ()

    def miss(self, lookup: Lookup) -> str | None:
        """Why the rule does not hold, or None if it does."""
        misses = [miss for part in self.parts if (miss := part.miss(lookup))]
        if self.how == "not":
            return None if misses else f"excluded because {self.parts[0]}"
        if self.how == "any":
            return "; and ".join(misses) if len(misses) == len(self.parts) else None
        return "; ".join(misses) or None

    def __str__(self) -> str:
        text = (" or " if self.how == "any" else " and ").join(map(str, self.parts))
        return f"not ({text})" if self.how == "not" else text if len(self.parts) == 1 else f"({text})"

    def keys(self) -> Iterator[str]:
        for part in self.parts:
            yield from part.keys()


def parse(table: Any, depth: int = 0) -> Rule:
    """A rule from its TOML table, all of whose entries must hold."""
    if isinstance(table, Rule):
        return table
    if not isinstance(table, dict):
        raise ValueError('write a table such as { Modality = "NM" }')
    if depth > _DEEPEST:
        raise ValueError(f"rules nest more than {_DEEPEST} deep: flatten them")
    parts: list[Rule | Test] = []
    for key, value in table.items():
        if key in ("all", "any"):
            if not isinstance(value, list) or not value:
                raise ValueError(f"'{key}' takes a list of tables, such as [{{ Modality = \"NM\" }}]")
            parts.append(Rule(key, tuple(parse(one, depth + 1) for one in value)))
        elif key == "not":
            parts.append(Rule("not", (parse(value, depth + 1),)))
        else:
            parts += _tests(key, value, depth)
    return Rule("all", tuple(parts))


def _tests(key: str, value: Any, depth: int) -> list[Test]:
    conditions = value if isinstance(value, dict) else {"equals": value}
    if conditions and depth <= _DEEPEST and all(name[:1].isupper() for name in conditions):
        # TOML reads an unquoted Sequence.Keyword as a table within a table.
        return [test for name, inner in conditions.items() for test in _tests(f"{key}.{name}", inner, depth + 1)]
    kinds: dict[str, tuple[type, ...]] = {
        "equals": (str, int, float),
        "pattern": (str,),
        "min": (int, float),
        "max": (int, float),
        "present": (bool,),
    }
    if not conditions or not set(conditions) <= set(kinds):
        raise ValueError(f"{key}: give a value, a list, or a table of {', '.join(kinds)}")
    given: dict[str, Any] = {
        name: tuple(listed(one)) if name in ("equals", "pattern") else one for name, one in conditions.items()
    }
    for name, one in given.items():
        values = one if isinstance(one, tuple) else (one,)
        if not values or any(type(each) not in kinds[name] for each in values):
            wanted = {"equals": "text or numbers", "pattern": "text", "present": "true or false"}.get(name, "a number")
            raise ValueError(f"{key}: '{name}' takes {wanted}")
    if "" in given.get("equals", ()):
        raise ValueError(f"{key}: to match an empty tag, write {{ present = false }}")
    if given.get("min", float("-inf")) > given.get("max", float("inf")):
        raise ValueError(f"{key}: 'min' is above 'max', so nothing could match")
    return [Test(key, **given)]
