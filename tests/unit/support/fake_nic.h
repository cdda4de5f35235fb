/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A NIC behind ioctl(), with a temporary folder for its /sys, /proc and /run. A test defines its
 * own ioctl() with FAKE_NIC_DEFINE_IOCTL, so that no request reaches the kernel.
 */
#pragma once

#include "nvmfx/util.h"

#include <linux/ethtool.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#define FAKE_NIC "fake3"
#define FAKE_NIC_SLOTS 8
#define FAKE_NIC_FOLDER "sys/class/net/" FAKE_NIC

struct fake_nic {
	char root[64];
	unsigned queues;
	bool ntuple_active, ntuple_changeable;
	bool has_rss, is_rss_configured;
	uint32_t rss[16];
	bool is_gone;	  /* and its name is another device's */
	bool picks_slots; /* and refuses any location but RX_CLS_LOC_ANY, as bnxt does */
	int insert_error, delete_error;
	bool inserts_despite_error;
	bool dies_after_insert; /* the calling process does, before it hears the result */
	unsigned calls, inserts, deletes;
	bool used[FAKE_NIC_SLOTS];
	struct ethtool_rx_flow_spec rules[FAKE_NIC_SLOTS];
};

/* Shared with child processes, which play daemons that die. */
extern struct fake_nic *fake_nic;

/* A cmocka fixture. The NIC starts with 4 queues and its filters on. */
int fake_nic_setup(void **state);
int fake_nic_teardown(void **state);

unsigned fake_nic_rule_count(void);
unsigned fake_nic_record_count(void);

/* Paths are below the root. Writing makes the folders on the way. */
void fake_file_write(const char *text, const char *path_format, ...) PRINTF_LIKE(2);
const char *fake_file_read(const char *path_format, ...) PRINTF_LIKE(1);
void fake_file_remove(const char *path);

/* Runs `life` in a child process, which must end by SIGKILL. It gets one if it returns. */
void run_until_killed(void (*life)(void));

int fake_nic_ioctl(unsigned long command, void *argument);

#define FAKE_NIC_DEFINE_IOCTL                                                                      \
	int ioctl(int fd, unsigned long request, ...)                                              \
	{                                                                                          \
		va_list arguments;                                                                 \
                                                                                                   \
		(void)fd;                                                                          \
		va_start(arguments, request);                                                      \
		void *argument = va_arg(arguments, void *);                                        \
		va_end(arguments);                                                                 \
		return fake_nic_ioctl(request, argument);                                          \
	}
