"""Makes the protobuf modules of `mlagents_envs` importable on a current protobuf.

Releases after 0.28.0 refuse Python 3.11, and the generated modules of 0.28.0 fail on protobuf 4 and later. Each holds
its schema as a serialized descriptor, though, from which the same classes can be built under the same names.
"""

import ast
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

_PACKAGE = "mlagents_envs.communicator_objects"


@cache
def install() -> None:
    """Does nothing when the installed release imports by itself."""
    try:
        import_module(f"{_PACKAGE}.header_pb2")
    except (TypeError, AttributeError):
        for source in sorted(Path(import_module(_PACKAGE).__path__[0]).glob("*_pb2.py")):
            _rebuild(source)


def message_class(module: str, name: str) -> Any:
    install()
    return getattr(import_module(f"{_PACKAGE}.{module}_pb2"), name)


@cache
def with_raw_fields(module: str, name: str, raw: frozenset[tuple[str, str]]) -> Any:
    """A twin of a message class in which each (message, field) of `raw` is left as bytes.

    Nested messages and packed arrays have the wire form of bytes, and numpy reads them far faster than protobuf's
    containers can be iterated.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(file: Any) -> None:
        if file.name in added:
            return
        added.add(file.name)
        for dependency in file.dependencies:
            add(dependency)
        proto = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
        for field in (f for m in proto.message_type for f in m.field if (m.name, f.name) in raw):
            if field.type != field.TYPE_MESSAGE:
                field.label = field.LABEL_OPTIONAL
            field.type = field.TYPE_BYTES
            field.ClearField("type_name")
        pool.Add(proto)

    descriptor = message_class(module, name).DESCRIPTOR
    add(descriptor.file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(descriptor.full_name))


def _rebuild(source: Path) -> None:
    from google.protobuf import descriptor_pb2, descriptor_pool
    from google.protobuf.internal import builder

    name = f"{_PACKAGE}.{source.stem}"
    if name in sys.modules:
        return
    line = next(line for line in source.read_text(encoding="utf-8").splitlines() if "serialized_pb=" in line)
    serialized = ast.literal_eval(line.strip().removeprefix("serialized_pb=_b")).encode("latin-1")
    for dependency in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
        _rebuild(source.with_name(f"{Path(dependency).stem}_pb2.py"))
    module = ModuleType(name)
    descriptor = vars(module)["DESCRIPTOR"] = descriptor_pool.Default().AddSerializedFile(serialized)
    builder.BuildMessageAndEnumDescriptors(descriptor, vars(module))
    builder.BuildTopDescriptorsAndMessages(descriptor, name, vars(module))
    sys.modules[name] = module
    setattr(sys.modules[_PACKAGE], source.stem, module)
