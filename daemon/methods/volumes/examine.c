/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * bdev_examine, which looks for a volume store on a device and opens it, and the methods that go
 * with it. The call that creates a device has it examined before it replies.
 */
#include "daemon/methods/methods.h"
#include "daemon/methods/volumes/job.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/sequence.h"
#include "nvme/parcel/parcel.h"
#include "nvme/support/log.h"

#include <errno.h>

#define LOOK_AGAIN_DELAY (20 * MILLISECOND)

struct search {
	struct volume_call self;
	const char *name;
	bool is_automatic;

	enum examination examination;
	struct store_record record;
	struct volume_probe probe;
	bool is_locked;
	struct volume_store *store;
	struct rpc_sequence within; /* examines the volumes that have stores of their own */
};

static const struct rpc_param examine_params[] = {
	{"name", RPC_TEXT(struct search, name), .required = true},
	{EXAMINE_AUTOMATIC, RPC_FLAG(struct search, is_automatic)},
	{0},
};

static bool has_found_recorded(const struct search *search)
{
	return search->record.is_trusted &&
	       uuid_compare(search->probe.uuid, search->record.uuid) == 0;
}

/* A store on the first part of a split, or on a RAID set, shows on the device under that too. */
static bool is_of_another_device(const struct search *search)
{
	const struct bdev *device = search->self.device;

	return volume_records_is_above(search->self.call->service->state, device,
				       search->probe.uuid) ||
	       search->probe.device_size !=
		       MIN(device->block_count * device->block_size, VOLUME_MAX_SIZE);
}

/* It is no fault to find a store under the split or RAID set that will be made next. */
static void log_refusal(const struct search *search)
{
	const struct volume_call *self = &search->self;
	enum log_level level = self->error.code == -EXDEV ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING;

	if (volume_records_is_above(self->call->service->state, self->device, search->probe.uuid))
		level = LOG_LEVEL_DEBUG;
	log_at(level, "bdev %s: no volume store is opened: %s", self->device->name,
	       self->error.text);
}

/* Leaves the device with a record of its store, so that it is not exported by accident. */
static void refuse(struct rpc_call *call, void *state)
{
	struct search *search = state;
	struct volume_call *self = &search->self;
	struct store_record *record = &search->record;
	bool is_starting = call->service->state && call->service->state->history.stored;
	bool is_news = is_starting || strcmp(record->cause.text, self->error.text) != 0;

	if (search->is_locked)
		volume_stores_unlock(volume_call_stores(self), search->probe.uuid);
	if (!record->is_trusted) {
		memcpy(record->uuid, search->probe.uuid, sizeof(record->uuid));
		memcpy(record->name, search->probe.name, sizeof(record->name));
	}
	record->cause = self->error;
	if (record->is_trusted || search->probe.content == VOLUME_CONTENT_STORE)
		volume_records_put_store(call->service->state, self->device, record);
	volume_call_release(self);
	volumes_add_placeholders(call->service, self->device);
	if (is_news)
		log_refusal(search);
	if (!record->is_trusted)
		volumes_set_named(call->service, self->device->name, false);
	volume_call_fail(self, 0);
}

static void close_store(void *state)
{
	struct error ignored;

	volume_store_close(((struct search *)state)->store, &ignored);
}

static void volumes_examined(struct rpc_sequence *sequence, const struct error *failure)
{
	(void)failure; /* it has been logged */
	volume_call_succeed(&container_of(sequence, struct search, within)->self,
			    json_object_new_boolean(true));
}

static void finish_opening(struct rpc_call *call, void *state)
{
	struct search *search = state;
	struct volume_call *self = &search->self;

	if (!search->store) {
		refuse(call, search);
		return;
	}
	volume_call_release(self);
	if (volumes_add_store(call->service, search->store, &self->error) < 0) {
		volume_call_hold(self, self->device);
		rpc_run_in_background(call, &self->background, close_store, refuse);
		return;
	}

	json_object *calls = json_object_new_array();

	log_info("bdev %s: opened the volume store %s", self->device->name, search->probe.name);
	list_for_each(struct bdev, bdev, &volume_store_stack(search->store)->devices, in_stack)
		volumes_plan_examining(call->service, bdev, calls);
	rpc_sequence_start(&search->within, call->service, calls, volumes_examined);
}

static void open_store(void *state)
{
	struct search *search = state;

	search->store =
		volume_store_open(search->self.hold.set, search->self.device, &search->self.error);
}

static int check_may_open(struct search *search, struct error *error)
{
	struct volume_stores *stores = volume_call_stores(&search->self);
	const struct bdev *device = search->self.device;
	struct volume_store_info info;

	/* A store whose UUID cannot be read cannot be opened either, and trying says why. */
	if (uuid_is_null(search->probe.uuid))
		return 0;
	if (!has_found_recorded(search) &&
	    volume_records_is_rearranged(search->self.call->service->state, device,
					 search->probe.uuid))
		return error_set(
			error, -EMEDIUMTYPE,
			"its store was on these RAID members in another layout, so volumes "
			"would get each other's data; make the set with the order and sizes "
			"that it had");
	if (search->examination != EXAMINE_FOR_ANY && !has_found_recorded(search)) {
		if (search->record.is_trusted || search->examination == EXAMINE_FOR_RECORDED)
			return error_set(
				error, -ESTALE,
				"it holds another store than before; if that is right, run "
				"`nvmfxd volume store open bdev:%.300s`",
				device->name);
		if (is_of_another_device(search))
			return error_set(
				error, -EXDEV,
				"its store was made on a device of another size, or on a "
				"split or RAID set; make that again, or run `nvmfxd volume "
				"store open bdev:%.300s`",
				device->name);
	}
	volume_stores_for_each(store, stores) {
		volume_store_get_info(store, &info);
		if (uuid_compare(info.uuid, search->probe.uuid) == 0)
			return error_set(
				error, -EEXIST,
				"the same store is open on bdev %.300s; close it there first",
				info.base->name);
	}
	if (volume_check_not_shared(device, error) < 0)
		return error->code;
	search->is_locked = device->is_remote;
	return search->is_locked ? volume_stores_lock(stores, search->probe.uuid, error) : 0;
}

/* Hosts may be waiting for the volumes on record, so only bdev_examine itself gives those up. */
static void finish_without_store(struct rpc_call *call, struct search *search)
{
	struct volume_call *self = &search->self;
	struct bdev *device = self->device;

	volume_call_release(self);
	if ((search->is_automatic && volumes_add_placeholders(call->service, device)) ||
	    volumes_check_can_close(call->service, device, &self->error) < 0) {
		error_set(&self->error, -ENODATA,
			  "it no longer holds the store; put the right device back, or remove the "
			  "volumes' namespaces and call bdev_examine");
		refuse(call, search);
		return;
	}
	volumes_withdraw(call->service, device);
	volume_records_forget_store(call->service->state, device);
	if (search->probe.content == VOLUME_CONTENT_SPDK)
		log_warning("bdev %s holds SPDK's logical volumes, which nvmfxd cannot read and "
			    "leaves alone; copy each to a volume of nvmfxd's",
			    device->name);
	volume_call_succeed(self, json_object_new_boolean(true));
}

static void finish_probing(struct rpc_call *call, void *state)
{
	struct search *search = state;
	struct volume_call *self = &search->self;

	if (!self->error.code && search->probe.content != VOLUME_CONTENT_STORE)
		finish_without_store(call, search);
	else if (self->error.code || check_may_open(search, &self->error) < 0)
		refuse(call, search);
	else
		rpc_run_in_background(call, &self->background, open_store, finish_opening);
}

static void probe_device(void *state)
{
	struct search *search = state;

	volume_probe(search->self.hold.set, search->self.device, false, &search->probe,
		     &search->self.error);
}

/* As in SPDK, a name that no bdev has yet is kept until one has. */
static void examine(struct rpc_call *call, void *state)
{
	struct search *search = state;
	struct volume_call *self = &search->self;
	struct error error;
	struct bdev *bdev = rpc_find_bdev(call->service, search->name, &error);

	/* A successor inherits the name, and must not touch a device yet. */
	if (!search->is_automatic && !call->service->caller &&
	    parcel_exists(call->service->options->inherited))
		bdev = NULL;
	if (!search->is_automatic && bdev && volume_stores_is_held(bdev)) {
		rpc_fail(call, -EBUSY,
			 "another call is working on bdev %s; try again when that is done",
			 bdev->name);
		return;
	}
	if (!search->is_automatic && (!bdev || (bdev->placeholder_for && !bdev->claim)))
		volumes_set_named(call->service, bdev ? bdev->name : search->name, true);
	if (bdev)
		search->examination = search->is_automatic
					      ? volumes_choose_examination(call->service, bdev)
					      : EXAMINE_FOR_ANY;
	if (!bdev || !search->examination || bdev->claim || bdev->placeholder_for) {
		rpc_succeed_with_true(call);
		return;
	}
	self->job.is_examining = true;
	if (!volume_call_begin(self, call))
		return;
	if (volume_check_device(call->service, bdev, &self->error) < 0) {
		volume_call_fail(self, 0);
		return;
	}
	volume_records_find_store(call->service->state, bdev, &search->record);
	volume_call_hold(self, bdev);
	rpc_run_in_background(call, &self->background, probe_device, finish_probing);
}

struct wait {
	struct rpc_call *call;
	struct loop_timer timer;
};

static void look_for_examinations(struct loop_timer *timer)
{
	struct rpc_call *call = container_of(timer, struct wait, timer)->call;
	struct loop *loop = server_loop(call->service->server);

	list_for_each(struct volume_job, job, &server_volume_stores(call->service->server)->jobs,
		      in_stores) {
		if (job->is_examining) {
			loop_timer_set(loop, timer, loop->now + LOOK_AGAIN_DELAY);
			return;
		}
	}
	rpc_succeed_with_true(call);
}

static void wait_for_examine(struct rpc_call *call, void *state)
{
	struct wait *wait = state;

	wait->call = call;
	loop_timer_init(&wait->timer, look_for_examinations);
	look_for_examinations(&wait->timer);
}

static const struct rpc_param options_params[] = {
	{"bdev_auto_examine", RPC_IS_FLAG},	 {"bdev_io_pool_size", RPC_IGNORED},
	{"bdev_io_cache_size", RPC_IGNORED},	 {"iobuf_small_cache_size", RPC_IGNORED},
	{"iobuf_large_cache_size", RPC_IGNORED}, {"small_buf_pool_size", RPC_IGNORED},
	{"large_buf_pool_size", RPC_IGNORED},	 {0},
};

static void set_options(struct rpc_call *call, void *state)
{
	(void)state;
	if (json_get(call->params, "bdev_auto_examine"))
		server_volume_stores(call->service->server)->examines_only_named =
			!json_get_flag(call->params, "bdev_auto_examine");
	rpc_succeed_with_true(call);
}

const struct rpc_method rpc_examine_methods[] = {
	{"bdev_examine", examine, examine_params, sizeof(struct search),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{"bdev_wait_for_examine", wait_for_examine, rpc_no_params, sizeof(struct wait),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{"bdev_set_options", set_options, options_params, .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
