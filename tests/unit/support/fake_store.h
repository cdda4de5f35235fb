/* SPDX-License-Identifier: BSD-3-Clause */
/* A store for the fake target's records, and restarts that keep only what it has made durable. */
#pragma once

#include "nvme/support/json.h"
#include "nvme/target/store.h"
#include "tests/unit/support/fake_commands.h"

#define STORE_TEST(test)                                                                           \
	cmocka_unit_test_setup_teardown(test, fake_store_setup, fake_store_teardown)

/* It commits when the target syncs, unless it is stuck, and when the test says so. */
extern struct fake_store {
	struct target_store store;
	json_object *latest, *durable; /* values by key */
	struct list syncs;
	struct message commit;
	bool is_stuck, fails, is_posted;
} fake_store;

/* At first: FAKE_SUBSYSTEM with no namespace. */
int fake_store_setup(void **state);
int fake_store_teardown(void **state);

void fake_store_commit(void);

/* Both end with FAKE_SUBSYSTEM and no namespace. A crash loses what was not committed. */
void fake_restart(void);
void fake_crash(void);

/* A RAM disk that stands for a file: it is the same data after a restart. */
struct bdev *fake_open_lasting_disk(void);

/* Both assert success, and the first returns the NSID. */
int fake_export(struct bdev *bdev, uint32_t nsid);
void fake_unexport(uint32_t nsid);
