"""What every block of settings has in common: coercion, nulls and unknown keys."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WrapValidator, model_validator

from drillyard.errors import suggest

ADDED: dict[str, Any] = {"added": True}


def _not_a_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def _whole_number(value: Any) -> Any:
    """People write step counts as 5e5, quoted or not."""
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    return _not_a_truth_value(value)


def _without_escapes(path: str) -> str:
    if any(character < " " for character in path):
        raise ValueError(
            f"the path {path!r} holds a control character. In double quotes YAML reads a backslash as an escape: "
            "use single quotes or forward slashes"
        )
    return path


def in_own_case(value: Any, choices: Iterable[str]) -> Any:
    """The choice that `value` spells in any letter case, or else `value` as it is."""
    return next((each for each in choices if isinstance(value, str) and each.lower() == value.lower()), value)


def _choices(annotation: Any) -> list[str]:
    parts = get_args(annotation)
    return list(parts) if get_origin(annotation) is Literal else [each for part in parts for each in _choices(part)]


def one_message(expected: str) -> WrapValidator:
    """For a key with several forms, each of which would otherwise report an error of its own."""

    def check(value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValueError:
            raise ValueError(f"should be {expected}, not {value!r}") from None

    return WrapValidator(check)


Int = Annotated[int, BeforeValidator(_whole_number)]
Float = Annotated[float, BeforeValidator(_not_a_truth_value)]
PathText = Annotated[str, AfterValidator(_without_escapes)]


def setting(default: Any, description: str, **limits: Any) -> Any:
    """A field. A callable default is a factory, and `...` makes the field required."""
    if callable(default):
        return Field(default_factory=default, description=description, **limits)
    return Field(default, description=description, **limits)


def added_setting(default: Any, description: str, **limits: Any) -> Any:
    """A field with a flag that `mlagents-learn` lacks. An abbreviation that fits both means that command's flag."""
    return setting(default, description, json_schema_extra=ADDED, **limits)


class Settings(BaseModel):
    """A block of the YAML file."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)

    # ML-Agents checks no keys in some blocks, so files that work there may hold stray ones.
    tolerates_stray_keys: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        choices = {key: _choices(cls.model_fields[key].annotation) for key in data.keys() & cls.model_fields.keys()}
        data = cls.prepare({key: in_own_case(value, choices.get(key, ())) for key, value in data.items()})
        unknown = [key for key in data if key not in cls.model_fields]
        if unknown and not cls.tolerates_stray_keys:
            raise ValueError(" ".join(f"unknown key '{key}'. {suggest(key, cls.model_fields)}" for key in unknown))
        return {key: value for key, value in data.items() if value is not None or cls._may_be_null(key)}

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Rewrites shorthand and fills in the defaults that depend on other keys."""
        return data

    @model_validator(mode="after")
    def _completed(self) -> Self:
        self._complete()
        return self

    def _complete(self) -> None:
        """Once each key is valid: raises ValueError for keys that contradict each other, and sets those that follow."""

    @classmethod
    def _may_be_null(cls, key: str) -> bool:
        """Anywhere else, a key without a value means its default."""
        field = cls.model_fields.get(key)
        return field is None or type(None) in get_args(field.annotation)

    def changed_keys(self) -> list[str]:
        """The keys whose values are not the defaults."""
        fields = type(self).model_fields.items()
        return [key for key, field in fields if getattr(self, key) != field.get_default(call_default_factory=True)]


def walk(node: Any, path: str = "") -> Iterator[tuple[str, Settings]]:
    """Every block at or below `node`, with its dotted path."""
    if isinstance(node, Settings):
        yield path, node
        node = {key: getattr(node, key) for key in type(node).model_fields}
    elif isinstance(node, list):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for key, child in node.items():
            yield from walk(child, f"{path}.{key}" if path else str(key))
