"""The entry points that have built-in TVM-FFI rules, and a call of each in each of its modes.

The tables are written from the libraries' source, not from the rules. operands.py has their
vocabulary, flashinfer.py and sglang.py find the signatures, and drive.py makes the calls.
"""
