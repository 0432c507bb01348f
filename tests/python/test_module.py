import ast
import pickle
import re
from pathlib import Path

import pytest

import verbena
from verbena import _native

STUBS = ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text()).body
CLASSES = [node for node in STUBS if isinstance(node, ast.ClassDef)]


def test_the_stubs_name_each_class_and_parameter():
    """stubtest cannot read the signatures of pybind11, which are only in the docstrings."""
    assert {node.name for node in CLASSES} == {name for name, each in vars(_native).items() if isinstance(each, type)}
    for owner, body in [(_native, STUBS), *((getattr(_native, node.name), node.body) for node in CLASSES)]:
        for stub in body:
            if isinstance(stub, ast.FunctionDef) and not stub.name.startswith("__"):
                real = getattr(owner, stub.name)
                if not isinstance(real, property):
                    names = re.findall(r"[( ](\w+): ", real.__doc__.splitlines()[0])
                    assert names == [each.arg for each in stub.args.args + stub.args.kwonlyargs]


@pytest.mark.parametrize("name", [node.name for node in CLASSES])
def test_no_object_can_be_had_unconstructed(name):
    kind = getattr(_native, name)
    for misuse in (kind, lambda: kind.__new__(kind), lambda: type("Derived", (kind,), {})):
        with pytest.raises(TypeError):
            misuse()
    for method in (each for key, each in vars(kind).items() if callable(each) and not key.startswith("_")):
        with pytest.raises(TypeError):
            method(None)


def test_pickling_is_refused():
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(verbena.RemoteRegion.deserialize(bytes(20)), 0)
