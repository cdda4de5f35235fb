/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/volume_stores.h"

#include "nvme/support/log.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>
#include <uuid/uuid.h>

/* The log warns at each of these. It does so again once a store has been this much emptier. */
static const unsigned warning_percents[] = {80, 90, 95};
#define HYSTERESIS_PERCENT 3

const char volume_job_noun[] = "a call to";

void volume_stores_init(struct volume_stores *stores, struct bdev_set *set)
{
	*stores = (struct volume_stores){.set = set,
					 .named = json_object_new_object(),
					 .warnings = json_object_new_object(),
					 .lock_fd = -1};
	list_init(&stores->jobs);
}

void volume_stores_destroy(struct volume_stores *stores)
{
	json_object_put(stores->named);
	json_object_put(stores->warnings);
	if (stores->set && stores->lock_fd >= 0)
		close(stores->lock_fd);
}

struct volume_store *volume_stores_next(const struct volume_stores *stores,
					struct volume_store *previous)
{
	const struct list *stacks = &stores->set->stacks;

	for (struct list *link = previous ? volume_store_stack(previous)->in_set.next
					  : stacks->next;
	     link != stacks; link = link->next) {
		struct volume_store *store =
			volume_store_of(container_of(link, struct bdev_stack, in_set));

		if (store)
			return store;
	}
	return NULL;
}

static bool excludes(const struct volume_job *job, const struct volume_job *other)
{
	return job->is_exclusive && job->store == other->store &&
	       (!job->volume || job->volume == other->volume);
}

int volume_stores_start_job(struct volume_stores *stores, struct volume_job *job,
			    struct error *error)
{
	list_for_each(struct volume_job, other, &stores->jobs, in_stores)
		if (excludes(job, other) || excludes(other, job))
			return error_set(error, -EBUSY,
					 "another call is %s it; try again when that is done",
					 other->is_exclusive ? "deleting" : "changing");
	list_append(&stores->jobs, &job->in_stores);
	return 0;
}

int volume_stores_check_idle(const struct volume_stores *stores, const struct volume_store *store,
			     struct error *error)
{
	list_for_each(struct volume_job, job, &stores->jobs, in_stores)
		if (job->store == store)
			return error_set(
				error, -EBUSY,
				"a call is changing the store; try again when that is done");
	return 0;
}

int volume_stores_check_name(const struct volume_stores *stores, const char *name,
			     const struct volume_job *job, struct error *error)
{
	struct volume_store_info info;

	if (!*name || strlen(name) >= VOLUME_NAME_SIZE || strchr(name, '/'))
		return error_set(error, -EINVAL,
				 "a store's name must have 1 to %d bytes, and no slash",
				 VOLUME_NAME_SIZE - 1);
	volume_stores_for_each(store, stores) {
		volume_store_get_info(store, &info);
		if (strcmp(info.name, name) == 0 && (!job || job->store != store))
			return error_set(error, -EEXIST,
					 "the store on bdev %.300s is named %s too; %s",
					 info.base->name, name,
					 job ? "choose another name"
					     : "rename that with bdev_lvol_rename_lvstore");
	}
	list_for_each(struct volume_job, other, &stores->jobs, in_stores)
		if (other != job && other->new_store_name &&
		    strcmp(other->new_store_name, name) == 0)
			return error_set(error, -EEXIST,
					 "another call is naming a store %s; choose another name",
					 name);
	return 0;
}

static struct flock byte_of(const uint8_t uuid[16], short type)
{
	uint64_t halves[2];

	memcpy(halves, uuid, sizeof(halves));
	return (struct flock){.l_type = type,
			      .l_whence = SEEK_SET,
			      .l_start = (off_t)((halves[0] ^ halves[1]) >> 2),
			      .l_len = 1};
}

/*
 * The lock is on one byte of a file that every daemon of a machine can open, whatever its user,
 * sandbox or network namespace. None can write to it, so each takes a read lock and then looks for
 * another's, as QEMU does.
 */
int volume_stores_lock(struct volume_stores *stores, const uint8_t uuid[16], struct error *error)
{
	struct flock ours = byte_of(uuid, F_RDLCK), others = byte_of(uuid, F_WRLCK);

	if (stores->lock_fd < 0)
		stores->lock_fd = open("/etc/machine-id", O_RDONLY | O_CLOEXEC);
	if (stores->lock_fd < 0)
		stores->lock_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
	if (fcntl(stores->lock_fd, F_OFD_SETLK, &ours) < 0 ||
	    fcntl(stores->lock_fd, F_OFD_GETLK, &others) < 0)
		return error_set(error, -errno, "cannot lock the store: %m");
	if (others.l_type != F_UNLCK)
		return error_set(error, -EBUSY,
				 "another daemon has the store open; close it there first");
	return 0;
}

void volume_stores_unlock(struct volume_stores *stores, const uint8_t uuid[16])
{
	struct flock ours = byte_of(uuid, F_UNLCK);

	if (stores->lock_fd >= 0)
		fcntl(stores->lock_fd, F_OFD_SETLK, &ours);
}

uint64_t volume_store_demand(struct volume_store *store)
{
	struct volume_info info;
	uint64_t demand = 0;

	list_for_each(struct bdev, bdev, &volume_store_stack(store)->devices, in_stack) {
		volume_get_info(volume_of(bdev), &info);
		if (!info.is_read_only && info.allocated < info.size)
			demand += info.size - info.allocated;
	}
	return demand;
}

/* The highest of `warning_percents` that this reaches, or 0. */
static unsigned level_of(uint64_t percent)
{
	unsigned level = 0;

	for (size_t i = 0; i < ARRAY_SIZE(warning_percents); i++)
		level = percent >= warning_percents[i] ? warning_percents[i] : level;
	return level;
}

/* `said` is what the last review left, or NULL. Returns what this one leaves. */
static json_object *review_space(struct volume_store *store, const struct volume_store_info *info,
				 const json_object *said)
{
	uint64_t percent = 100 * (info->capacity - info->available) / MAX(info->capacity, 1);
	unsigned level =
		MIN(json_get_number(said, "level"), level_of(percent + HYSTERESIS_PERCENT));
	bool is_refusing = info->refused_writes > json_get_number(said, "refused_writes");
	json_object *state = json_object_new_object();
	char size[SIZE_TEXT_SIZE];

	if (level_of(percent) > level && volume_store_demand(store) > info->available) {
		level = level_of(percent);
		log_warning("store %s is %" PRIu64 "%% full, and its volumes can ask for more than "
			    "the %s that is left; delete volumes or snapshots, or grow it",
			    info->name, percent, format_size(info->available, size));
	}
	if (is_refusing && !json_get_flag(said, "is_refusing"))
		log_error("store %s is full, so writes that need new space fail; delete volumes or "
			  "snapshots, or grow it",
			  info->name);
	json_set_number(state, "level", level);
	json_set_number(state, "refused_writes", info->refused_writes);
	json_set_flag(state, "is_refusing", is_refusing);
	return state;
}

void volume_stores_review(struct volume_stores *stores)
{
	json_object *warnings = json_object_new_object();
	struct volume_store_info info;
	char uuid[UUID_STR_LEN];
	struct error ignored;

	volume_stores_for_each(store, stores) {
		volume_store_get_info(store, &info);
		uuid_unparse_lower(info.uuid, uuid);
		json_set(warnings, uuid,
			 review_space(store, &info, json_get(stores->warnings, uuid)));
		/* A store that came by an upgrade has no lock yet. */
		if (info.base->is_remote)
			volume_stores_lock(stores, info.uuid, &ignored);
	}
	json_object_put(stores->warnings);
	stores->warnings = warnings;
}

/* A store within a volume comes first, since its sync writes to the outer one. */
void volume_stores_sync(struct volume_stores *stores)
{
	struct error error;

	for (unsigned level = BDEV_MAX_LEVEL; stores->set && level > 0; level--)
		volume_stores_for_each(store, stores)
			if (volume_store_stack(store)->level == level &&
			    volume_store_sync(store, &error) < 0)
				log_error("%s", error.text);
}
