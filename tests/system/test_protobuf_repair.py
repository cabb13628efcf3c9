import pkgutil
from importlib import import_module

from drillyard.system.protobuf_repair import PACKAGE


def test_every_generated_module_imports_with_its_messages():
    names = [module.name for module in pkgutil.iter_modules(import_module(PACKAGE).__path__)]
    modules = [import_module(f"{PACKAGE}.{name}") for name in names if name.endswith("_pb2")]
    assert len(modules) > 10
    for module in modules:
        assert {*module.DESCRIPTOR.message_types_by_name, *module.DESCRIPTOR.enum_types_by_name} <= vars(module).keys()


def test_a_rebuilt_message_has_the_wire_form_of_the_protocol():
    message = import_module(f"{PACKAGE}.unity_message_pb2").UnityMessageProto(header={"status": 200})
    assert message.SerializeToString() == b"\x0a\x03\x08\xc8\x01"


def test_the_official_client_imports_too():
    assert import_module("mlagents_envs.environment").UnityEnvironment.API_VERSION == "1.5.0"
