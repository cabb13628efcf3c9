"""The protocol's message classes, from the schema in `mlagents_envs`."""

from functools import cache
from importlib import import_module
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from drillyard.system.protobuf_repair import PACKAGE


def message_class(module: str, name: str) -> Any:
    return getattr(import_module(f"{PACKAGE}.{module}_pb2"), name)


@cache
def with_raw_fields(module: str, name: str, raw: frozenset[tuple[str, str]]) -> Any:
    """A twin of a message class in which each (message, field) of `raw` is left as bytes.

    Nested messages and packed arrays have the wire form of bytes, and numpy reads them far faster than protobuf's
    containers can be iterated.
    """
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
