"""Writes docs/settings.md from the schema. Run it after changing any setting: python docs/generate_settings.py"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from drillyard.config.algorithms import ALGORITHMS, AUTO, Hyperparameters, hyperparameters_of
from drillyard.config.base import Settings
from drillyard.config.parameters import SAMPLERS, SamplerParameters
from drillyard.config.run import BLOCKS, FLAGS, RunSettings
from drillyard.config.signals import SIGNALS, SignalSettings
from drillyard.config.yaml_file import MAX_EXPANDED_VALUES, MAX_FILE_BYTES

PAGE = Path(__file__).parent / "settings.md"

# Blocks whose keys depend on a name given elsewhere, such as `trainer_type`.
VARIANTS: dict[type[Settings], Mapping[str, type[Settings]]] = {
    Hyperparameters: {name: hyperparameters_of(name) for name in [*ALGORITHMS, AUTO]},
    SignalSettings: SIGNALS,
    SamplerParameters: SAMPLERS,
}
TITLES = {"default_settings": "behaviors.NAME", "environment_parameters": "environment_parameters.NAME"}
TYPE_NAMES = {int: "integer", float: "number", bool: "true or false", str: "text", NoneType: "null"}
LIMITS = {"gt": "> {}", "ge": "≥ {}", "lt": "< {}", "le": "≤ {}", "multiple_of": "a multiple of {}"}
FLAG_OF = {(BLOCKS[block], key): f"`--{flag.replace('_', '-')}`" for flag, (block, key) in FLAGS.items()}

INTRODUCTION = f"""# Settings

<!-- Written by docs/generate_settings.py from the schema. Change the schema, then run that script. -->

Every key of the YAML file. `drillyard check CONFIG` prints what a file resolves to, and names any setting that is
valid but whose feature Drillyard lacks. `drillyard train` refuses such a setting.

- A flag beats `--set`, which beats the file. `--set` takes a dotted path and a YAML value, and can be repeated:
  `--set behaviors.CartPole.max_steps=1e5`.
- Each behavior's keys are laid over those of `default_settings`.
- A key without a value takes its default, unless null is among its values.
- A name among fixed choices, such as `ppo` or a reward signal's, may be in any letter case. Keys may not.
- Relative paths start at the working directory. Write Windows paths without quotes or in single quotes.
- A file may be UTF-8, UTF-16, UTF-32 or Windows-1252. It may take {MAX_FILE_BYTES:,} bytes, and its aliases may
  expand to {MAX_EXPANDED_VALUES:,} values.
"""


def blocks_in(annotation: Any) -> Iterator[type[Settings]]:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation
    for argument in get_args(annotation):
        yield from blocks_in(argument)


def describe_type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return describe_type(arguments[0])
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin in (Union, UnionType):
        return " or ".join(map(describe_type, arguments))
    if origin is tuple:
        return f"[{', '.join(map(describe_type, arguments))}]"
    if origin is list:
        return f"list of {describe_type(arguments[0])}"
    return TYPE_NAMES.get(annotation, "block")


def describe_values(field: FieldInfo) -> str:
    limits = [(form, getattr(rule, name, None)) for rule in field.metadata for name, form in LIMITS.items()]
    stated = [form.format(bound) for form, bound in limits if bound is not None and bound != 2**31]
    return ", ".join([describe_type(field.annotation), *stated])


def describe_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, Settings | dict):
        return ", ".join(f"`{key}`" for key in default) if isinstance(default, dict) else ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def link(title: str, text: str) -> str:
    anchor = "".join(letter for letter in title.lower().replace(" ", "-") if letter.isalnum() or letter in "_-")
    return f"[{text}](#{anchor})"


def sections(model: type[Settings], title: str, titles: dict[type[Settings], str]) -> Iterator[str]:
    """The model's table, and then those of the blocks below it that `titles` does not have yet."""
    has_flags = model in BLOCKS.values()
    rows = [["Key", *["Flag"] * has_flags, "Values", "Default", "Meaning"], ["---"] * (4 + has_flags)]
    new = []
    for key, field in model.model_fields.items():
        links = []
        for block in blocks_in(field.annotation):
            for name, variant in VARIANTS.get(block, {"": block}).items():
                if variant not in titles:
                    titles[variant] = f"{key} for {name}" if name else TITLES.get(key, key)
                    new.append(variant)
                links.append(link(titles[variant], name or "keys"))
        values = describe_values(field) + (f": {', '.join(links)}" if links else "")
        flag = [FLAG_OF[model, key]] if has_flags else []
        rows.append([f"`{key}`", *flag, values, describe_default(field), field.description or ""])
    yield f"## {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)
    for variant in new:
        yield from sections(variant, titles[variant], titles)


def render() -> str:
    return "\n".join([INTRODUCTION, *sections(RunSettings, "Top level", {})])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
