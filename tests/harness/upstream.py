"""Signatures, read from the source in FlashInfer's wheels (requirements/upstream.txt)."""

import re
import zipfile
from functools import cache

from harness import ROOT

VERSIONS = re.findall(r"flashinfer-python==(\S+)", (ROOT / "requirements/upstream.txt").read_text())


@cache
def wheel(version):
    (path,) = (ROOT / f".cache/upstream/flashinfer-python-{version}").glob("*.whl")
    return zipfile.ZipFile(path)


@cache
def source(version, name):
    return wheel(version).read(f"flashinfer/{name}").decode()


@cache
def code(version, file):
    return re.sub(r"//[^\n]*|/\*.*?\*/", "", source(version, f"data/csrc/{file}"), flags=re.S)


def parameter(declaration):
    """As (name, type) in the words of a rule's args line."""
    cpp_type, name = declaration.rsplit(None, 1)
    words = {"Array": "list", "Tensor": "tensor", "bool": "bool", "double": "float", "": "int"}
    word = next(word for part, word in words.items() if part in cpp_type)
    return name, word + "?" * ("Optional" in cpp_type)


def signature(version, file, function):
    """Of an export or a runner's method, or None if this version has no such function."""
    text = code(version, file)
    export = re.search(rf"EXPORT_TYPED_FUNC\(\s*{function},\s*(?:\w+::)?(\w+)\)", text)
    if export:
        found = re.search(rf"\b{export[1]}\s*\(([^()]*)\)\s*[{{;]", text)
    else:
        found = re.search(rf'name == "{function}"\).*?\[this\]\(([^()]*)\)', text, re.S)
    return found and [parameter(p) for p in re.split(r",(?![^<]*>)", found[1])]
