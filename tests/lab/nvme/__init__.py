# SPDX-License-Identifier: BSD-3-Clause
"""An NVMe/TCP host for tests.

It follows the specifications and shares no header or code with the C side, so that a mistake
there is not repeated here. It is slow, makes any legal or illegal choice on request, and checks
every PDU that it receives.
"""
