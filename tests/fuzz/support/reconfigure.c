/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/fuzz/support/reconfigure.h"

#include "nvme/target/access.h"

#include <stdlib.h>

#define ANA_GROUPS 2

struct stage stage;

const char *const stage_hosts[STAGE_HOSTS] = {FAKE_HOST, FAKE_OTHER_HOST, FAKE_HOST "3"};

/* On the heap, so that the sanitizer sees a second `done`, or a use after the first. */
struct change {
	struct access_change access;
	struct target_removal removal;
	struct slow_bdev *disk; /* one that must be idle in the end */
};

static void end_change(struct change *change)
{
	stage.changes_under_way--;
	free(change);
}

static void access_changed(struct access_change *access)
{
	end_change(container_of(access, struct change, access));
}

static void removed(struct target_removal *removal)
{
	struct change *change = container_of(removal, struct change, removal);

	if (change->disk && !change->disk->bdev.claim)
		assert_int_equal(change->disk->waiting_count, 0);
	end_change(change);
}

static void add_namespace(uint32_t nsid, bool is_masked, bool is_read_only)
{
	const struct target_namespace_options options = {
		.bdev = &stage.disks[nsid - 1]->bdev,
		.nsid = nsid,
		.is_masked = is_masked,
		.is_read_only = is_read_only,
	};

	target_subsystem_add_namespace(stage.subsystem, &options, &fake.error);
}

/* Returns a negative code if no `done` will follow. */
static int start_removal(struct change *change, uint32_t nsid, const char *host,
			 const struct target_address *address)
{
	struct target_subsystem *subsystem = stage.subsystem;
	struct target_removal *removal = &change->removal;

	switch (pick(16)) {
	case 15:
		change->disk = stage.disks[nsid - 1];
		stage.subsystem = NULL;
		target_delete_subsystem(subsystem, removal);
		return 0;
	case 14:
	case 13:
		removal->timeout = pick(2) * SECOND;
		return target_subsystem_remove_host(subsystem, host, removal, &fake.error);
	case 12:
		return target_subsystem_remove_listener(subsystem, address, removal, &fake.error);
	default:
		change->disk = stage.disks[nsid - 1];
		return target_subsystem_remove_namespace(subsystem, nsid, removal, &fake.error);
	}
}

static int start_change(struct change *change, uint32_t nsid, const char *host,
			const struct target_address *address)
{
	switch (pick(5)) {
	case 0:
		return target_namespace_show_to_host(stage.subsystem, nsid, host, pick(3),
						     &change->access, &fake.error);
	case 1:
	case 2:
		return target_listener_set_ana_state(
			stage.subsystem, address, pick(ANA_GROUPS + 1),
			PICK_OF(NVME_ANA_STATE_OPTIMIZED, NVME_ANA_STATE_OPTIMIZED,
				NVME_ANA_STATE_NONOPTIMIZED, NVME_ANA_STATE_INACCESSIBLE,
				NVME_ANA_STATE_PERSISTENT_LOSS, NVME_ANA_STATE_CHANGE),
			&change->access, &fake.error);
	case 3:
		return target_namespace_set_ana_group(stage.subsystem, nsid, 1 + pick(ANA_GROUPS),
						      &change->access, &fake.error);
	default:
		return start_removal(change, nsid, host, address);
	}
}

void stage_reconfigure(void)
{
	uint32_t nsid = PICK_OF(2, 2, 3, 1);
	const char *host = stage_hosts[pick(STAGE_HOSTS)];
	const struct target_address *address = &stage.addresses[pick(STAGE_PORTS)];
	struct bdev *bdev = &stage.disks[nsid - 1]->bdev;
	unsigned choice = pick(8);

	if (!stage.subsystem)
		return;
	if (choice < 2) {
		draw_rate_limits(fake.target, bdev);
	} else if (choice == 2) {
		target_resize_bdev(fake.target, bdev, PICK_OF(FAKE_BLOCKS, FAKE_BLOCKS / 2, 4));
	} else if (choice < 5) {
		/* Whatever is there already is refused. */
		add_namespace(nsid, one_in(4), one_in(4));
		target_subsystem_allow_host(stage.subsystem, host, &fake.error);
		target_subsystem_add_listener(stage.subsystem, address, &fake.error);
	} else {
		struct change *change = malloc(sizeof(*change));

		assert(change);
		*change = (struct change){.access.done = access_changed, .removal.done = removed};
		stage.changes_under_way++;
		if (start_change(change, nsid, host, address) < 0)
			end_change(change);
	}
}

void stage_set_up(void)
{
	stage = (struct stage){.addresses = {fake.address, fake_address("192.0.2.2", 4420)}};
	stage.subsystem = fake_add_subsystem((struct target_subsystem_options){
		.nqn = STAGE_SUBSYSTEM, .has_default_ana_group = true, .max_namespaces = 8});
	target_subsystem_add_listener(stage.subsystem, &stage.addresses[1], &fake.error);
	for (uint32_t nsid = 1; nsid <= DRAWN_NAMESPACES; nsid++) {
		struct bdev *ram = fake_open_disk();

		bdev_set_remove(fake.bdevs, ram);
		stage.disks[nsid - 1] = slow_bdev_wrap(ram);
		assert_int_equal(
			bdev_set_add(fake.bdevs, &stage.disks[nsid - 1]->bdev, &fake.error), 0);
		add_namespace(nsid, nsid == 3, false);
		assert_non_null(stage.disks[nsid - 1]->bdev.claim);
	}
	for (unsigned i = 0; i < STAGE_HOSTS; i++) {
		struct change *change = calloc(1, sizeof(*change));

		assert(change);
		change->access.done = access_changed;
		stage.changes_under_way++;
		target_subsystem_allow_host(stage.subsystem, stage_hosts[i], &fake.error);
		assert_int_equal(target_namespace_show_to_host(stage.subsystem, 3, stage_hosts[i],
							       true, &change->access, &fake.error),
				 0);
	}
}
