# SPDX-License-Identifier: BSD-3-Clause
"""The examples in the manual's guides, for tests that run them as they are written."""

import re
from pathlib import Path

GUIDES = Path(__file__).resolve().parents[2] / "docs" / "guides"


def examples(page, heading):
    """The code blocks of one section, without `sudo`."""
    sections = re.split(r"^##+ (.*)\n", (GUIDES / page).read_text(), flags=re.MULTILINE)
    text = dict(zip(sections[1::2], sections[2::2], strict=True))[heading]
    blocks = re.findall(r"^```\w*\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return [block.replace("sudo ", "") for block in blocks]
