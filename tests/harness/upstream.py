"""The source in the wheels that requirements/upstream.txt pins, and the C++ signatures in it."""

import ast
import re
import zipfile
from functools import cache

from harness import ROOT

SGL_KERNELS = "sgl_kernel/sm90/common_ops.abi3.so"

# The first that is part of a C++ type gives its word in a rule's args line.
TYPE_WORDS = {
    "Variant": "any",
    "Array": "list",
    "Tuple": "list",
    "Tensor": "tensor",
    "string": "str",
    "String": "str",
    "bool": "bool",
    "double": "float",
    "float": "float",
    "": "int",
}


def versions(package):
    pins = (ROOT / "requirements/upstream.txt").read_text()
    return re.findall(rf"^{package}==(\S+)", pins, re.M)


@cache
def wheel(package, version):
    (path,) = (ROOT / f".cache/upstream/{package}-{version}").glob("*.whl")
    return zipfile.ZipFile(path)


def source(package, version, path):
    """Empty if this version has no such file."""
    archive = wheel(package, version)
    return archive.read(path).decode() if path in archive.NameToInfo else ""


@cache
def code(package, version, path):
    return re.sub(r"//[^\n]*|/\*.*?\*/", "", source(package, version, path), flags=re.S)


@cache
def syntax(package, version, path):
    return ast.parse(source(package, version, path))


def split(declarations):
    """At the commas outside template arguments."""
    parts = []
    for part in declarations.split(","):
        is_open = parts and parts[-1].count("<") > parts[-1].count(">")
        parts.append(f"{parts.pop()},{part}" if is_open else part)
    return parts


def type_word(cpp_type):
    word = next(word for part, word in TYPE_WORDS.items() if part in cpp_type)
    return word + "?" * ("optional" in cpp_type.lower())


def parameters(declarations):
    """Each as (name, type), in the words of a rule's args line."""
    words = [declaration.split("=")[0].split() for declaration in split(declarations)]
    return [(x[-1] if len(x) > 1 else "_", type_word(" ".join(x[:-1] or x))) for x in words]


def declarations(text, function):
    """The parameter list of an export or a runner's method, or None if there is no such one."""
    export = re.search(rf"EXPORT_TYPED_FUNC\(\s*{function},\s*&?(?:\w+::)*(\w+)\)", text)
    if export:
        return re.search(rf"\b{export[1]}\s*\(([^()]*)\)\s*[{{;]", text)[1]
    method = re.search(rf'name == "{function}"\).*?\[this\]\(([^()]*)\)', text, re.S)
    return method and method[1]
