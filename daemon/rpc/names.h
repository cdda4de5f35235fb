/* SPDX-License-Identifier: BSD-3-Clause */
/* The words for the server's enums, on the command line and in JSON. NULL ends each list. */
#pragma once

extern const char *const xdp_mode_names[];
extern const char *const xdp_zero_copy_names[];
extern const char *const xdp_transmit_names[];
extern const char *const path_wish_names[];
extern const char *const flow_path_names[];
