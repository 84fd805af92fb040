"""The rows of the shim's .def tables, each as a list of its cells."""

import re

from harness import ROOT


def rows(path):
    text = re.sub(r"/\*.*?\*/", "", (ROOT / path).read_text(), flags=re.S)
    text = re.sub(r'"\s*\n\s*"', "", text)
    return [
        [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|([^\s,]+)', cells)]
        for cells in re.findall(r"^QS_\w+\((.*?)\)$", text, flags=re.M | re.S)
    ]


OPTIONS = rows("core/options.def")
