/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A successor makes an association of its own while the old daemon still serves, and sends no I/O
 * on it until then. It is the same host, so the target's access rules and reservations apply as
 * before. The old association ends with the old daemon, which by then has had an answer to every
 * write. A Flush is for the namespace, so the successor's covers those writes.
 *
 * The first namespace in the set describes the controller and all of its namespaces.
 */
#include "nvme/bdev/remote/controller.h"

#include <errno.h>

static const struct parcel_member option_members[] = {
	PARCEL_NUMBER("trtype", struct remote_options, address.trtype),
	PARCEL_NUMBER("adrfam", struct remote_options, address.adrfam),
	PARCEL_TEXT("traddr", struct remote_options, address.traddr),
	PARCEL_TEXT("trsvcid", struct remote_options, address.trsvcid),
	PARCEL_TEXT("subnqn", struct remote_options, address.subnqn),
	PARCEL_TEXT("hostnqn", struct remote_options, address.hostnqn),
	PARCEL_TEXT("hostaddr", struct remote_options, source_address),
	PARCEL_NUMBER("header_digest", struct remote_options, header_digest),
	PARCEL_NUMBER("data_digest", struct remote_options, data_digest),
	PARCEL_NUMBER("is_isolated", struct remote_options, is_isolated),
	PARCEL_NUMBER("loss_timeout", struct remote_options, loss_timeout),
	PARCEL_NUMBER("reconnect_delay", struct remote_options, reconnect_delay),
	PARCEL_NUMBER("io_fail_timeout", struct remote_options, io_fail_timeout),
	PARCEL_TEXT("psk", struct remote_options, key_names[REMOTE_PSK]),
	PARCEL_TEXT("psk_file", struct remote_options, key_files[REMOTE_PSK]),
	PARCEL_TEXT("dhchap_key", struct remote_options, key_names[REMOTE_DHCHAP_KEY]),
	PARCEL_TEXT("dhchap_key_file", struct remote_options, key_files[REMOTE_DHCHAP_KEY]),
	PARCEL_TEXT("dhchap_ctrlr_key", struct remote_options, key_names[REMOTE_DHCHAP_CTRLR_KEY]),
	PARCEL_TEXT("dhchap_ctrlr_key_file", struct remote_options,
		    key_files[REMOTE_DHCHAP_CTRLR_KEY]),
	{0},
};

static const struct parcel_member namespace_members[] = {
	PARCEL_BYTES("original_uuid", struct remote_namespace, original.identifiers.uuid),
	PARCEL_BYTES("original_nguid", struct remote_namespace, original.identifiers.nguid),
	PARCEL_BYTES("original_eui64", struct remote_namespace, original.identifiers.eui64),
	PARCEL_NUMBER("original_block_count", struct remote_namespace, original.ns.block_count),
	PARCEL_NUMBER("dlfeat", struct remote_namespace, original.deallocation_features),
	PARCEL_NUMBER("physical_blocks", struct remote_namespace, original.physical_blocks),
	PARCEL_NUMBER("is_closed", struct remote_namespace, is_closed),
	PARCEL_NUMBER("is_present", struct remote_namespace, is_present),
	{0},
};

PARCEL_OTHER_MEMBERS(struct remote_options, address);
PARCEL_OTHER_MEMBERS(struct remote_namespace, bdev, remote, unflushed, is_inaccessible,
		     refuses_zeroing, is_copy);

static struct remote *remote_of(const struct bdev *bdev)
{
	return remote_namespace_of(bdev)->remote;
}

static struct bdev *first_namespace_of(struct bdev_set *set, const char *label)
{
	list_for_each(struct bdev, bdev, bdev_set_devices(set), in_set)
		if (bdev->kind == &bdev_remote_kind && strcmp(bdev->source, label) == 0)
			return bdev;
	return NULL;
}

/* The old daemon. */

static int describe(struct bdev *bdev, struct parcel *parcel, struct error *error)
{
	const struct remote *remote = remote_of(bdev);
	enum remote_state state = remote->state;

	(void)error;
	if (first_namespace_of(remote->set, bdev->source) != bdev)
		return 0;
	parcel_put_members(parcel, option_members, &remote->options);
	parcel_put_number(parcel, "capacity", remote->namespace_capacity);
	parcel_put_number(parcel, "is_connected", state == REMOTE_CONNECTED);
	parcel_put_number(parcel, "has_given_up", state == REMOTE_FAILED);
	parcel_put_number(parcel, "failure_status", remote->failure_status);
	parcel_put_number(parcel, "is_awaited", remote->is_awaited);
	for (unsigned i = 0; i < remote->namespace_count; i++) {
		const struct remote_namespace *namespace = &remote->namespaces[i];

		if (remote_namespace_is_vacant(namespace))
			continue;
		parcel_begin(parcel, "namespace");
		bdev_put_members(parcel, &namespace->bdev);
		parcel_put_members(parcel, namespace_members, namespace);
		parcel_end(parcel);
	}
	return 0;
}

static int pause_controller(struct bdev *bdev, struct error *error)
{
	if (remote_of(bdev)->has_unanswered_write)
		return error_set(
			error, -EAGAIN,
			"a write that the remote controller has not answered may still land");
	return 0;
}

static void save(struct bdev *bdev, struct parcel *parcel)
{
	const struct remote_namespace *namespace = remote_namespace_of(bdev);

	parcel_put_number(parcel, "is_connected", namespace->remote->state == REMOTE_CONNECTED);
	parcel_put_number(parcel, "is_unflushed", unflushed_writes_exist(&namespace->unflushed));
	parcel_put_number(parcel, "is_inaccessible", namespace->is_inaccessible);
	parcel_put_number(parcel, "refuses_zeroing", namespace->refuses_zeroing);
}

/* The successor. */

static int adopt_namespace(struct remote *remote, struct parcel_node *described,
			   struct error *error)
{
	struct bdev original = {.kind = &bdev_remote_kind};

	if (remote->namespace_count == remote->namespace_capacity)
		return error_set(error, -EPROTO, "its controller has too many namespaces");
	if (bdev_get_members(described, &original, error) < 0)
		return error->code;

	struct remote_namespace *namespace = &remote->namespaces[remote->namespace_count++];

	bdev_init_like(&namespace->bdev, &original);
	namespace->bdev.source = remote->label;
	namespace->remote = remote;
	namespace->original.ns.id = original.drive_nsid;
	namespace->original.ns.block_size = original.block_size;
	namespace->original.command_set = NVME_CSI_NVM;
	namespace->original.hints = original.hints;
	parcel_get_members(described, namespace_members, namespace);
	/* A closed one is there only for the sake of its writes. */
	unflushed_inherit(&namespace->unflushed, namespace->is_closed);
	return 0;
}

static int connect_beside_old_daemon(struct remote *remote, struct error *error)
{
	if (remote_connect(remote, error) || remote_check_namespaces(remote, error) < 0 ||
	    remote_open_pairs(remote, error))
		return error_prefix(error, "cannot connect to %s a second time", remote->label);
	return 0;
}

static struct remote *adopt_controller(struct bdev_set *set, const char *label,
				       struct parcel_node *described, struct error *error)
{
	struct remote_options options = {0};

	parcel_get_members(described, option_members, &options);

	struct remote *remote =
		remote_create(set, label, &options,
			      parcel_get_at_most(described, "capacity", BDEV_MAX_DEVICES), error);

	if (!remote)
		return NULL;
	parcel_for_each(namespace, described, "namespace")
		if (adopt_namespace(remote, &namespace, error) < 0)
			return NULL;
	remote->failure_status = parcel_get_at_most(described, "failure_status", UINT16_MAX);
	remote->is_awaited = parcel_get_number(described, "is_awaited");
	if (parcel_get_number(described, "has_given_up")) {
		remote->state = REMOTE_FAILED;
		return remote;
	}
	if (parcel_get_number(described, "is_connected") &&
	    connect_beside_old_daemon(remote, error) < 0)
		return NULL;
	return remote_supervisor_start(remote, error) == 0 ? remote : NULL;
}

static struct bdev *adopt(struct bdev_set *set, const struct bdev *original,
			  struct parcel_node *described, struct error *error)
{
	const char *label = original->source ?: "";
	const struct bdev *first = first_namespace_of(set, label);
	struct remote *remote =
		first ? remote_of(first) : adopt_controller(set, label, described, error);

	if (!remote)
		return NULL;
	for (unsigned i = 0; i < remote->namespace_count; i++) {
		struct remote_namespace *namespace = &remote->namespaces[i];

		if (!namespace->is_closed && strcmp(namespace->bdev.name, original->name) == 0) {
			remote->references++;
			return &namespace->bdev;
		}
	}
	error_set(error, -EPROTO, "its controller came without it");
	return NULL;
}

static int load(struct bdev *bdev, struct parcel_node *saved, struct error *error)
{
	struct remote_namespace *namespace = remote_namespace_of(bdev);

	if (parcel_get_number(saved, "is_connected") && remote_of(bdev)->state != REMOTE_CONNECTED)
		return error_set(error, -ENOTCONN,
				 "only the old daemon has a connection to %s; try again",
				 bdev->source);
	unflushed_inherit(&namespace->unflushed, parcel_get_number(saved, "is_unflushed"));
	namespace->is_inaccessible = parcel_get_number(saved, "is_inaccessible");
	namespace->refuses_zeroing = parcel_get_number(saved, "refuses_zeroing");
	return 0;
}

const struct bdev_upgrade_ops remote_upgrade = {
	.name = "remote",
	.describe = describe,
	.pause = pause_controller,
	.save = save,
	.adopt = adopt,
	.load = load,
};
