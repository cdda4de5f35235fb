/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The methods behind `nvmfxd volume export` and `import`. The daemon opens no file for them: the
 * command does, and sends a file in memory along with each call that moves data. Any call may be
 * repeated, and none leaves anything running, so a restart or an upgrade needs no care here.
 */
#include "nvme/bdev/volume/transfer/transfer.h"

#include "daemon/methods/methods.h"
#include "daemon/methods/volumes/job.h"
#include "daemon/move/promises.h"
#include "daemon/rpc/bdev.h"
#include "daemon/state/transfers.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct request {
	struct volume_call self;
	struct volume_job base_job; /* listed if it has a volume */
	const char *id, *name, *base_name, *store_name, *file;
	bool is_dry_run, allows_plain_text;
	uint32_t block_size;
	uint64_t content_id, base_id, total, done, needed, max_size;
	struct volume_import import;
	struct volume *made; /* or the one that is being erased */
	int buffer_fd;
	struct volume_batch batch;
};

static void fail_at_once(struct rpc_call *call, const struct request *request)
{
	rpc_fail(call, request->self.error.code, "%s", request->self.error.text);
}

/* With the job's store and volume, and `base_job`'s volume, filled in. Or it fails the call. */
static bool begin(struct rpc_call *call, struct request *request)
{
	struct volume_call *self = &request->self;

	if (!volume_call_begin(self, call))
		return false;
	request->base_job.store = self->job.store;
	if (!request->base_job.volume ||
	    volume_stores_start_job(volume_call_stores(self), &request->base_job, &self->error) ==
		    0)
		return true;
	volume_call_fail(self, self->error.code);
	return false;
}

/* Takes `result`. It fails the call if that has an error. */
static void end(struct request *request, json_object *result)
{
	if (request->base_job.volume)
		list_remove(&request->base_job.in_stores);
	if (!request->self.error.code) {
		volume_call_succeed(&request->self, result);
		return;
	}
	json_object_put(result);
	volume_call_fail(&request->self, 0);
}

static const char *name_of(struct volume *volume, char name[BDEV_ALIAS_SIZE])
{
	struct volume_store_info store;
	struct volume_info info;

	volume_store_get_info(volume_get_store(volume), &store);
	volume_get_info(volume, &info);
	snprintf(name, BDEV_ALIAS_SIZE, "%s/%s", store.name, info.name);
	return name;
}

static void add_record(struct request *request, const char *kind, struct volume *volume,
		       json_object *result)
{
	char id[TRANSFER_ID_SIZE], name[BDEV_ALIAS_SIZE], uuid[UUID_STR_LEN];
	json_object *record = json_object_new_object();
	struct volume_store_info store;

	volume_store_get_info(request->self.job.store, &store);
	uuid_unparse_lower(store.uuid, uuid);
	json_set_text(record, "kind", kind);
	json_set_text(record, "name", name_of(volume, name));
	json_set_text(record, "file", request->file);
	json_set_text(record, "store", uuid);
	json_set_text(record, "volume", volume_bdev(volume)->name);
	if (request->base_job.volume)
		json_set_text(record, "base", volume_bdev(request->base_job.volume)->name);
	json_set_number(record, "total", request->total);
	transfers_add(request->self.call->service->state, record, id);
	json_set_text(result, "id", id);
	json_object_put(record);
}

static int check_has_state(const struct rpc_call *call, struct error *error)
{
	return call->service->state ? 0 : error_set(error, -ENOTSUP, "it needs a running daemon");
}

static struct volume *find_by_uuid(struct volume_store *store, const char *text)
{
	uuid_t uuid;

	return uuid_parse(text, uuid) == 0 ? volume_find_by_uuid(store, uuid) : NULL;
}

/* -EAGAIN means that the store may yet be opened. */
static int find_recorded(struct rpc_call *call, struct request *request, const char *kind,
			 const json_object *record)
{
	struct volume_job *job = &request->self.job;
	struct error *error = &request->self.error;
	bool needs_base = json_get(record, "base") && strcmp(kind, "export") == 0;

	if (strcmp(json_get_text(record, "kind"), kind) != 0)
		return error_set(error, -ECANCELED, "the %s has been cancelled", kind);
	job->store = rpc_find_store(call->service, json_get_text(record, "store"), NULL, error);
	if (!job->store)
		return error->code = error->code == -EBUSY ? -EAGAIN : error->code;
	job->volume = find_by_uuid(job->store, json_get_text(record, "volume"));
	if (needs_base)
		request->base_job.volume = find_by_uuid(job->store, json_get_text(record, "base"));
	if (!job->volume || (needs_base && !request->base_job.volume))
		return error_set(error, -ENODEV, "its store no longer has the %s's volume", kind);
	return 0;
}

static bool begin_step(struct rpc_call *call, struct request *request, const char *kind)
{
	json_object *record = transfers_get(call->service->state, request->id);
	int result = find_recorded(call, request, kind, record);

	json_object_put(record);
	if (result < 0)
		fail_at_once(call, request);
	return result == 0 && begin(call, request);
}

/* Any other file could keep the call's thread waiting for ever. */
static void move_data(struct rpc_call *call, struct request *request, const char *kind,
		      void (*work)(void *state), void (*finish)(struct rpc_call *call, void *state))
{
	const struct rpc_caller *caller = call->service->caller;

	if (!caller || !caller->has_file || fcntl(caller->file, F_GET_SEALS) < 0) {
		rpc_fail(call, -EBADF, "it needs a memfd, sent with the request by SCM_RIGHTS");
		return;
	}
	request->buffer_fd = caller->file;
	if (begin_step(call, request, kind))
		rpc_run_in_background(call, &request->self.background, work, finish);
}

static void add_if_commands(void *sum, const char *name, uint64_t value)
{
	if (strcmp(name, "xdp_commands") == 0 || strcmp(name, "socket_commands") == 0 ||
	    strcmp(name, "rdma_commands") == 0)
		*(uint64_t *)sum += value;
}

/* The command rests between its calls while `host_commands` grows. */
static json_object *note_step(struct rpc_call *call, const struct request *request, uint64_t done)
{
	json_object *result = json_object_new_object();
	uint64_t commands = 0;

	if (!request->self.error.code)
		transfers_note_progress(call->service->state, request->id, done);
	server_report_counters(call->service->server, add_if_commands, &commands);
	json_set_number(result, "host_commands", commands);
	return result;
}

static const struct rpc_param export_start_params[] = {
	{"name", RPC_TEXT(struct request, name), .required = true},
	{"file", RPC_TEXT(struct request, file), .required = true},
	{"base", RPC_TEXT(struct request, base_name)},
	{"allow_plain_text", RPC_FLAG(struct request, allows_plain_text)},
	{"dry_run", RPC_FLAG(struct request, is_dry_run)},
	{0},
};

static struct volume *find_snapshot(struct rpc_service *service, const char *name,
				    struct error *error)
{
	const struct bdev *bdev = rpc_find_bdev(service, name, error);
	struct volume_info info;

	if (!volume_of(bdev)) {
		if (bdev && bdev_belongs_to(bdev, &bdev_volume_kind))
			error_set(error, -EBUSY, "volume %s is pending: %.500s", bdev->alias,
				  volumes_explain_pending(service, bdev).text);
		else
			error_set(error, -ENODEV,
				  "there is no volume \"%.300s\"; `nvmfxd volume list` shows them",
				  name);
		return NULL;
	}
	volume_get_info(volume_of(bdev), &info);
	if (info.is_read_only)
		return info.volume;
	error_set(error, -EINVAL,
		  "volume %s can be written; run `nvmfxd volume snapshot`, and name the snapshot",
		  bdev->alias);
	return NULL;
}

static int find_exported(struct rpc_call *call, struct request *request, struct error *error)
{
	struct volume_job *job = &request->self.job;

	job->volume = find_snapshot(call->service, request->name, error);
	if (!job->volume)
		return error->code;
	job->store = volume_get_store(job->volume);
	if (!request->allows_plain_text && promises_of(volume_bdev(job->volume)).is_encrypted)
		return error_set(error, -EPERM,
				 "the store of %s is encrypted, and the file would not be; add "
				 "--allow-plain-text if it goes to a safe place",
				 volume_bdev(job->volume)->alias);
	if (!request->base_name)
		return 0;

	struct volume *base = find_snapshot(call->service, request->base_name, error);

	if (!base)
		return error->code;
	if (base == job->volume || volume_get_store(base) != job->store)
		return error_set(error, -EINVAL,
				 "a difference needs two snapshots of one store; name another");
	request->base_job.volume = base;
	return 0;
}

static void describe_snapshot(json_object *result, const char *key, struct volume *volume)
{
	json_object *object = json_set(result, key, json_object_new_object());
	struct volume_info info;

	volume_get_info(volume, &info);
	json_set_text(object, "name", volume_bdev(volume)->alias);
	json_set_text(object, "uuid", volume_bdev(volume)->name);
	json_set_number(object, "content_id", info.content_id);
	json_set_number(object, "size", info.size);
	json_set_number(object, "created_at", info.created_at);
}

static void count_difference(void *state)
{
	struct request *request = state;

	request->total =
		volume_count_difference(request->self.job.volume, request->base_job.volume);
}

static void finish_export_start(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume *snapshot = request->self.job.volume;
	json_object *result = json_object_new_object();

	(void)call;
	if (!request->is_dry_run)
		add_record(request, "export", snapshot, result);
	describe_snapshot(result, "snapshot", snapshot);
	if (request->base_job.volume)
		describe_snapshot(result, "base", request->base_job.volume);
	json_set_number(result, "block_size", volume_bdev(snapshot)->block_size);
	json_set_number(result, "total", request->total);
	end(request, result);
}

static void start_export(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	if (check_has_state(call, &self->error) < 0 ||
	    find_exported(call, request, &self->error) < 0)
		fail_at_once(call, request);
	else if (begin(call, request))
		rpc_run_in_background(call, &self->background, count_difference,
				      finish_export_start);
}

static const struct rpc_param export_read_params[] = {
	{"id", RPC_TEXT(struct request, id), .required = true},
	{"start", RPC_NUMBER(struct request, batch.start), .required = true},
	{"max_size", RPC_NUMBER(struct request, max_size), .required = true},
	{"done", RPC_NUMBER(struct request, done)},
	{0},
};

static void read_batch(void *state)
{
	struct request *request = state;

	volume_read_difference(request->self.job.volume, request->base_job.volume, &request->batch,
			       request->max_size, request->buffer_fd, &request->self.error);
}

static void finish_reading(struct rpc_call *call, void *state)
{
	struct request *request = state;
	json_object *result = note_step(call, request, request->done + request->batch.data_size);

	json_set_number(result, "end", request->batch.end);
	json_set(result, "ranges", volume_batch_describe(&request->batch));
	end(request, result);
}

static void read_export(struct rpc_call *call, void *state)
{
	move_data(call, state, "export", read_batch, finish_reading);
}

static const struct rpc_param import_start_params[] = {
	{"lvs_name", RPC_TEXT(struct request, store_name), .required = true},
	{"name", RPC_TEXT(struct request, import.name), .required = true},
	{"file", RPC_TEXT(struct request, file), .required = true},
	{"size", RPC_NUMBER(struct request, import.size), .required = true},
	{"content_id", RPC_NUMBER(struct request, content_id), .required = true},
	{"created_at", RPC_NUMBER(struct request, import.created_at)},
	{"base_id", RPC_NUMBER(struct request, base_id)},
	{"base", RPC_TEXT(struct request, base_name)},
	{"block_size", RPC_NUMBER(struct request, block_size)},
	{"total", RPC_NUMBER(struct request, total)},
	{"needed", RPC_NUMBER(struct request, needed)},
	{0},
};

/* The command of a finished import may have been killed before it could end the record. */
static bool is_same_import(struct rpc_call *call, const struct request *request,
			   const struct volume_info *info)
{
	struct error ignored;

	if (info->is_unfinished)
		return info->content_id == request->import.file_id;
	return info->content_id == request->content_id &&
	       transfers_check_unused(call->service->state, info->uuid, &ignored) < 0;
}

static int check_can_import(struct rpc_call *call, struct request *request, struct error *error)
{
	char needed[SIZE_TEXT_SIZE], left[SIZE_TEXT_SIZE];
	struct volume_job *job = &request->self.job;
	struct volume_store_info store;
	struct volume_info info = {0};

	volume_store_get_info(job->store, &store);
	if (request->block_size && request->block_size != store.block_size)
		return error_set(error, -EINVAL,
				 "the snapshot has blocks of %u bytes, and store %s of %u; import "
				 "it into a store with the same block size",
				 request->block_size, store.name, store.block_size);
	job->volume = volume_find(job->store, request->import.name);
	if (job->volume)
		volume_get_info(job->volume, &info);
	if (job->volume && !is_same_import(call, request, &info))
		return error_set(
			error, -EEXIST, "%s/%s %s", store.name, info.name,
			info.is_unfinished
				? "is the unfinished import of another file; choose another "
				  "name, or run `nvmfxd volume cancel`"
				: "exists, and an import makes a new snapshot; choose "
				  "another name");
	if (request->base_id)
		request->base_job.volume = volume_find_by_content(job->store, request->base_id);
	if (request->base_id && !request->base_job.volume && !job->volume)
		return error_set(
			error, -ENOENT,
			"it is a difference from the snapshot that was exported as %.127s, "
			"which store %s lacks; import that first",
			request->base_name ?: "", store.name);
	if (request->needed > info.allocated + store.available)
		return error_set(error, -ENOSPC,
				 "it needs %s, and store %s has %s free; delete something, or grow "
				 "the store",
				 format_size(request->needed - info.allocated, needed), store.name,
				 format_size(store.available, left));
	return 0;
}

static void make_volume(void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	request->import.base = request->base_job.volume;
	request->made = self->job.volume;
	volume_begin_import(self->job.store, &request->import, &request->made, &self->error);
}

static void finish_import_start(struct rpc_call *call, void *state)
{
	struct request *request = state;
	json_object *result = json_object_new_object();
	struct volume_info info;

	(void)call;
	if (!request->self.error.code) {
		add_record(request, "import", request->made, result);
		volume_get_info(request->made, &info);
		json_set_number(result, "start", info.is_unfinished ? info.imported : info.size);
	}
	end(request, result);
}

static void start_import(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	/* Going on with an image of the same snapshot would leave the base's data in its holes. */
	request->import.file_id = (request->content_id + 3 * request->base_id) & INT64_MAX;
	if (check_has_state(call, &self->error) == 0)
		self->job.store =
			rpc_find_store(call->service, NULL, request->store_name, &self->error);
	if (!self->job.store || check_can_import(call, request, &self->error) < 0)
		fail_at_once(call, request);
	else if (begin(call, request))
		rpc_run_in_background(call, &self->background, make_volume, finish_import_start);
}

static const struct rpc_param import_write_params[] = {
	{"id", RPC_TEXT(struct request, id), .required = true},
	{"start", RPC_NUMBER(struct request, batch.start), .required = true},
	{"end", RPC_NUMBER(struct request, batch.end), .required = true},
	{"ranges", RPC_UNCHECKED, .required = true},
	{"done", RPC_NUMBER(struct request, done)},
	{0},
};

static void write_batch(void *state)
{
	struct request *request = state;

	volume_write_difference(request->self.job.volume, &request->batch, request->buffer_fd,
				&request->self.error);
}

static void finish_writing(struct rpc_call *call, void *state)
{
	struct request *request = state;

	end(request, note_step(call, request, request->done));
}

static void write_import(struct rpc_call *call, void *state)
{
	struct request *request = state;

	if (volume_batch_parse(&request->batch, json_get(call->params, "ranges"),
			       &request->self.error) < 0)
		fail_at_once(call, request);
	else
		move_data(call, request, "import", write_batch, finish_writing);
}

static const struct rpc_param import_finish_params[] = {
	{"id", RPC_TEXT(struct request, id), .required = true},
	{"content_id", RPC_NUMBER(struct request, content_id)},
	{0},
};

static void make_snapshot(void *state)
{
	struct request *request = state;

	volume_finish_import(request->self.job.volume, request->content_id, &request->self.error);
}

static void add_snapshot(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume *volume = request->self.job.volume;

	if (!request->self.error.code && !volume_bdev(volume)->set)
		volumes_add(call->service, volume, &request->self.error);
	end(request, json_object_new_string(volume_bdev(volume)->name));
}

static void finish_import(struct rpc_call *call, void *state)
{
	struct request *request = state;

	request->self.job.is_exclusive = true;
	if (begin_step(call, request, "import"))
		rpc_run_in_background(call, &request->self.background, make_snapshot, add_snapshot);
}

static const struct rpc_param end_params[] = {
	{"id", RPC_TEXT(struct request, id), .required = true},
	{0},
};

static void end_transfer(struct rpc_call *call, void *state)
{
	transfers_remove(call->service->state, ((struct request *)state)->id);
	rpc_succeed_with_true(call);
}

static void get_transfers(struct rpc_call *call, void *state)
{
	(void)state;
	rpc_succeed(call, transfers_list(call->service->state));
}

static const struct rpc_param import_discard_params[] = {
	{"lvs_name", RPC_TEXT(struct request, store_name), .required = true},
	{"name", RPC_TEXT(struct request, name), .required = true},
	{0},
};

static void erase_volume(void *state)
{
	struct request *request = state;

	volume_delete(request->made, &request->self.error);
}

static void finish_erasing(struct rpc_call *call, void *state)
{
	struct request *request = state;

	(void)call;
	if (request->self.error.code)
		volume_bdev(request->made)->is_leaving = false;
	end(request, json_object_new_boolean(true));
}

static int find_unfinished(struct rpc_call *call, struct request *request, struct error *error)
{
	struct volume_job *job = &request->self.job;
	struct volume_info info = {0};

	job->store = rpc_find_store(call->service, NULL, request->store_name, error);
	if (!job->store)
		return error->code;
	request->made = volume_find(job->store, request->name);
	if (request->made)
		volume_get_info(request->made, &info);
	if (!info.is_unfinished)
		return error_set(error, -ENOENT, "%.63s/%.63s is no unfinished import",
				 request->store_name, request->name);
	/* The call that has made it may not have ended. */
	list_for_each(struct volume_job, other, &server_volume_stores(call->service->server)->jobs,
		      in_stores)
		if (other->store == job->store && !other->volume)
			return error_set(error, -EBUSY, "a call is changing the store; try again");
	if (transfers_check_unused(call->service->state, info.uuid, error) < 0)
		return error->code = -EPERM;
	return 0;
}

static void discard_import(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct volume_call *self = &request->self;

	self->job.is_exclusive = true;
	if (find_unfinished(call, request, &self->error) < 0) {
		fail_at_once(call, request);
		return;
	}
	self->job.volume = request->made;
	if (!begin(call, request))
		return;
	/* No call can find it now, and a volume that is made meanwhile may get the same address. */
	volume_bdev(request->made)->is_leaving = true;
	self->job.volume = NULL;
	self->job.is_exclusive = false;
	rpc_run_in_background(call, &self->background, erase_volume, finish_erasing);
}

#define REQUEST sizeof(struct request), .bad_params_code = RPC_INVALID_PARAMS

const struct rpc_method rpc_volume_transfer_methods[] = {
	{"nvmfx_export_start", start_export, export_start_params, REQUEST},
	{"nvmfx_export_read", read_export, export_read_params, REQUEST, .is_frequent = true},
	{"nvmfx_import_start", start_import, import_start_params, REQUEST},
	{"nvmfx_import_write", write_import, import_write_params, REQUEST, .is_frequent = true},
	{"nvmfx_import_finish", finish_import, import_finish_params, REQUEST},
	{"nvmfx_import_discard", discard_import, import_discard_params, REQUEST},
	{"nvmfx_transfer_end", end_transfer, end_params, REQUEST},
	{"nvmfx_get_transfers", get_transfers, rpc_no_params,
	 .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
