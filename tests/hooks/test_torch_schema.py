"""The hook's schema parser agrees with PyTorch's, on the wheels' schemas and on PyTorch's own."""

import ctypes

import torch

from harness import BUILD
from torch_rules.schemas import registered

SLOTS = 64
BASES = {
    "TensorType": 1,
    "IntType": 2,
    "SymIntType": 2,
    "BoolType": 3,
    "FloatType": 4,
    "StringType": 5,
}


class Schema(ctypes.Structure):
    _fields_ = (
        ("argument_count", ctypes.c_int),
        ("result_count", ctypes.c_int),
        ("arguments", ctypes.c_uint8 * 3 * SLOTS),
        ("results", ctypes.c_uint8 * 3 * SLOTS),
        ("names", ctypes.c_char_p * SLOTS),
    )


def ours(parse, text):
    parsed = parse(text.encode())
    if not parsed:
        return None
    schema = parsed.contents
    return (
        [name.decode() for name in schema.names[: schema.argument_count]],
        [tuple(x) for x in schema.arguments[: schema.argument_count]],
        [tuple(x) for x in schema.results[: schema.result_count]],
    )


def slot_type(jit_type):
    """As (base, depth, lists), in the way of qs_torch_type."""
    if jit_type.kind() not in ("ListType", "OptionalType"):
        return BASES.get(jit_type.kind(), 0), 0, 0
    base, depth, lists = slot_type(jit_type.getElementType())
    return base, depth + 1, lists << 1 | (jit_type.kind() == "ListType")


def theirs(text):
    if "..." in text:
        return None  # Such a stack has no fixed length, and the hook leaves it alone.
    schema = torch._C.parse_schema(text)
    return (
        [x.name for x in schema.arguments],
        [slot_type(x.real_type) for x in schema.arguments],
        [slot_type(x.real_type) for x in schema.returns],
    )


def test_real_schemas_are_read_as_pytorch_reads_them():
    parse = ctypes.CDLL(BUILD / "tests/libtorch_schema.so").qs_torch_parse_schema
    parse.restype = ctypes.POINTER(Schema)
    texts = [schema for schemas in registered().values() for schema in schemas.values()]
    for name in torch._C._dispatch_get_all_op_names():
        op, _, overload = name.partition(".")
        texts.append(str(torch._C._get_schema(op, overload)))
    assert len(texts) > 3000
    for text in texts:
        assert ours(parse, text) == theirs(text), text
