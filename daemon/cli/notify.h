/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

/* Sends a state such as "READY=1" to systemd, if it is waiting: see sd_notify(3). */
void notify_service_manager(const char *state);
