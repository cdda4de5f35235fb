/* SPDX-License-Identifier: BSD-3-Clause */
/* Whether a bdev may be overwritten with a copy: as a mirror's new member, or by a move. */
#pragma once

#include "daemon/state/state.h"

/* The parameter that lets a call overwrite data. A verb's --force stands for it. */
#define COPY_TARGET_FORCE "nvmfx_force"

struct copy_needs {
	uint64_t size; /* in bytes */
	uint32_t block_size;
	bool overwrites; /* whatever data the target holds */
	bool is_for_mirror;
};

/* All that needs no I/O: that it is there, free, writable, large enough, and has such blocks. */
int copy_target_check(struct rpc_service *service, const struct bdev *target,
		      const struct copy_needs *needs, struct error *error);

/* The part of that which holds whoever has the bdev. */
int copy_target_check_fit(const struct bdev *target, const struct copy_needs *needs,
			  struct error *error);

/*
 * Then, with the bdev claimed: fails with -EEXIST if it holds data, unless that may be overwritten.
 * SPDK's RAID superblock is always refused. It blocks, and writes nothing.
 */
int copy_target_check_content(struct bdev_set *set, struct bdev *target, bool overwrites,
			      struct error *error);
