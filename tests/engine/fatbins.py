"""Blanks the GPU images of a library that a Hopper machine will not load, so that it packs well."""

import mmap
import re
import struct

import zstandard

FATBIN, FATBIN_HEAD, IMAGE_HEAD = b"\x50\xed\x55\xba\x01\x00", "<6xHQ", "<H2xIQI8xI"
MACHINE_CODE, HOPPER, ZSTD = 2, 90, b"\x28\xb5\x2f\xfd"


def images(library):
    """The place of each GPU image in the library's fatbins, and its code if it is for Hopper."""
    for fatbin in [found.start() for found in re.finditer(re.escape(FATBIN + b"\x10\0"), library)]:
        head, size = struct.unpack_from(FATBIN_HEAD, library, fatbin)
        at = fatbin + head
        while at < fatbin + head + size:
            kind, skip, length, packed, generation = struct.unpack_from(IMAGE_HEAD, library, at)
            at += skip + length
            start = at - length
            code = library[start : start + (packed or length)] if generation == HOPPER else b""
            if code.startswith(ZSTD):
                code = zstandard.decompress(code, max_output_size=1 << 30)
            yield start, length, code if kind == MACHINE_CODE else b""


def blank_unused_images(path, kept):
    """Keeps the images with a kernel whose name matches one of the patterns. The driver reads an
    image only when one of its kernels is launched."""
    matched = set()
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as library:
        for at, length, code in images(library):
            matches = {pattern for pattern in kept if re.search(rb"\.text\.\w*" + pattern, code)}
            matched |= matches
            if not matches:
                library[at : at + length] = bytes(length)
    if missing := set(kept) - matched:
        raise LookupError(f"{path} has no kernel that matches {missing}")
