# SPDX-License-Identifier: BSD-3-Clause
"""What library_client.c writes."""

import array
from pathlib import Path

SOURCE = Path(__file__).with_name("library_client.c")
STRIDE = 1 << 20
LENGTHS = (4096, 4096, 8192, 8192, 12288, 36864, 65536, 131072, STRIDE, STRIDE)
EXTENT = len(LENGTHS) * STRIDE
ROUND_TRIP = "write 1\nwait\ncheck 1\n"


def client_of(bin_dir):
    return bin_dir.parent / "tests/library_client"


def holds_pattern(image, pattern):
    for index, length in enumerate(LENGTHS):
        start = index * STRIDE
        words = array.array("I", range(start + pattern, start + length + pattern, 4))
        if image[start : start + length] != words.tobytes():
            return False
    return True
