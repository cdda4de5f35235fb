/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A file under /run/nvmfxd/ in which a daemon notes a change to an interface before it makes it,
 * so that its successor can undo what a crash left. It is an array of fixed-size entries, locked
 * for as long as its owner lives. Like the changes, it does not outlast a reboot.
 */
#pragma once

#include "daemon/nic/nic.h"

#include <limits.h>

struct nic_record {
	char path[PATH_MAX];
	size_t entry_size;
	int fd;
};

/* Opens or creates the record. -EWOULDBLOCK means that a running daemon has it. */
int nic_record_open(struct nic_record *record, const struct nic *nic, const char *kind,
		    size_t entry_size);

/* Whether there is such a record, which a running daemon may hold. */
bool nic_record_exists(const struct nic *nic, const char *kind);

/* Returns false past the end. */
bool nic_record_read(const struct nic_record *record, size_t index, void *entry);
int nic_record_write(const struct nic_record *record, size_t index, const void *entry);

/* Deletes the file unless something is left for a successor to undo. */
void nic_record_close(struct nic_record *record, bool keep);
