# SPDX-License-Identifier: BSD-3-Clause
"""What a daemon says of its buffer pools."""


def bytes_in_use(target):
    """Of all workers. Some are always in use, as bounce buffers."""
    groups = target.rpc("nvmf_get_stats")["poll_groups"]
    return sum(group["transports"][0]["buffer_bytes_in_use"] for group in groups)
