"""Reads YAML as people's editors and shells save it, and says where it is wrong."""

import logging
import re
from pathlib import Path
from typing import Any

import yaml

from drillyard.errors import InputError

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 1_000_000
MAX_EXPANDED_VALUES = 100_000
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252"]
_NO_BREAK_SPACE = "\xa0"
_KEPT_AS_WRITTEN = {"run_id", "initialize_from", "env_args"}  # A run named 1.10 is not the run 1.1.


class _Loader(yaml.SafeLoader):
    """YAML 1.1, except that 3e-4 is a number and that keys, dates and numbers like 007 stay text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        return {
            key.value: (self.construct_text if key.value in _KEPT_AS_WRITTEN else self.construct_object)(value, deep)
            for key, value in node.value
        }

    def construct_text(self, node: yaml.Node, deep: bool) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [self.construct_text(item, deep) for item in node.value]
        is_text = isinstance(node, yaml.ScalarNode) and not node.tag.endswith(":null")
        return node.value if is_text else self.construct_object(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        return node.value if re.search(r"^[-+]?0\d|:", node.value) else self.construct_yaml_int(node)


class _FileLoader(_Loader):
    """Outside quotes a no-break space is a space, since text pasted from a web page is often indented with them."""

    def __init__(self, text: str) -> None:
        super().__init__(text.replace(_NO_BREAK_SPACE, " "))
        self._as_written = f"{text}\0"  # The scanner's buffer ends in a null.

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        with_spaces = self.buffer
        self.buffer = self._as_written
        token = super().scan_flow_scalar(style)
        self.buffer = with_spaces
        return token


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_FileLoader` would take for a number, or whose no-break spaces it would replace."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if _NO_BREAK_SPACE in text else None)


for _dialect in (_Loader, _Dumper):
    _dialect.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
    )
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Dumper.add_representer(str, _Dumper.represent_text)


def read_yaml(path: Path) -> Any:
    import chardet  # Only now, so that a run without a config starts sooner.

    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is above 1 MB, far more than any config. Is it the right file?")
    encoding = chardet.detect(content, max_bytes=MAX_FILE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    try:
        text = content.decode(encoding or "utf-8")  # None for binary data, which then fails here or in the parser.
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.") from error
    return parse_yaml(text, str(path), _FileLoader)


def parse_yaml(text: str, source: str, dialect: type[_Loader] = _Loader) -> Any:
    try:
        loader = dialect(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_tree(root, source)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise InputError(_explain(error, text, source)) from error
    except RecursionError:
        raise InputError(f"{source} is nested too deeply, or an alias refers to itself.") from None
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise InputError(f"{source} is not YAML text: {str(error).splitlines()[0]}.") from error


def dump_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _check_tree(root: yaml.Node, source: str) -> None:
    """Finds duplicate keys and alias bombs, visiting each node once however often it is referred to."""
    sizes: dict[int, int] = {}

    def size(node: yaml.Node) -> int:
        if id(node) not in sizes:
            children = []
            if isinstance(node, yaml.MappingNode):
                _check_keys(node, source)
                children = [value for _, value in node.value]
            elif isinstance(node, yaml.SequenceNode):
                children = node.value
            sizes[id(node)] = 1 + sum(map(size, children))
        return sizes[id(node)]

    if size(root) > MAX_EXPANDED_VALUES:
        raise InputError(f"{source} expands to more than {MAX_EXPANDED_VALUES:,} values. Check its aliases (*name).")


def _check_keys(mapping: yaml.MappingNode, source: str) -> None:
    lines: dict[str, int] = {}
    for key, _ in mapping.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{source}, line {line}: a key must be a plain name.")
        if key.value in lines and key.value != "<<":
            # Not an error, because real configs that ML-Agents trains on have these.
            log.warning(
                f"{source}, line {line}: duplicate key '{key.value}' replaces the one on line {lines[key.value]}. "
                "Keep one."
            )
        lines[key.value] = line


def _explain(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    mark = error.problem_mark or error.context_mark
    number = mark.line if mark else 0
    line = "".join(text.splitlines()[number : number + 1])
    if "\t" in line:
        advice = "it holds a tab, which YAML does not allow there. Use spaces."
    elif line.lstrip().startswith("```"):
        advice = "this is a Markdown code fence, copied along with the config. Remove it and the closing one."
    elif "double-quoted" in (error.context or "") and "\\" in line:
        advice = "in double quotes a backslash starts an escape. Use single quotes or forward slashes."
    else:
        advice = f"{error.problem}. Check the indentation, colons and quotes here and on the line before."
    return f"{source}, line {number + 1}: {advice}\n    {line.strip()[:200]}"
