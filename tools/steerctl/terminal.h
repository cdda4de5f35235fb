/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A full-screen view on standard output. While it is open, the signals that would end or suspend
 * the process wait for terminal_wait(), which puts the terminal back before they act.
 */
#pragma once

#include "nvme/support/error.h"

#include <signal.h>
#include <termios.h>

struct terminal {
	struct termios saved_modes;
	sigset_t saved_mask;
	int signals;
	bool has_keys; /* standard input is a terminal too */
};

enum terminal_event {
	TERMINAL_TIMEOUT,
	TERMINAL_REDRAW, /* it was resized, or used by others while we were suspended */
	TERMINAL_QUIT,
};

int terminal_open(struct terminal *terminal, struct error *error);
void terminal_close(struct terminal *terminal);

/* Of standard output; 80 if that is no terminal. */
unsigned terminal_width(void);

/* Replaces the screen with as much of `text` as fits, and `footer` on the last line. */
void terminal_show(const char *text, const char *footer);

/* `deadline` is on clock_now()'s clock. */
enum terminal_event terminal_wait(struct terminal *terminal, uint64_t deadline);
