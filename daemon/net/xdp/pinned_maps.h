/* SPDX-License-Identifier: BSD-3-Clause */
/* The maps under /sys/fs/bpf/nvmfxd/, for people with bpftool. The daemon never reads them back. */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct bpf_object;

struct pinned_maps {
	bool exists;
	int lock_fd; /* on the folder, which shows that its daemon is alive */
	char folder[NAME_MAX];
};

/* Does nothing where bpffs is not mounted. Removes the folders of dead daemons. */
void pinned_maps_create(struct pinned_maps *pinned, struct bpf_object *object, const char *name);
void pinned_maps_remove(struct pinned_maps *pinned);
