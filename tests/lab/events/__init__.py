# SPDX-License-Identifier: BSD-3-Clause
"""Two daemons whose hosts write and verify while events befall them. See test_events.py."""
