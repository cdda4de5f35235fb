# SPDX-License-Identifier: BSD-3-Clause
"""The benchmark, run as `python3 -m bench`. docs/internals/benchmark.md has the method.

`goals` and `studies` plan trials, `runner` measures them on a bed, and `report` writes them up.
`digest` makes one table of a study, and `manual` puts those into docs/.
"""
