/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/upgrade.h"

#include <errno.h>

/* These are the counters' public names, so they do not change. */
#define PROGRAM_STATISTIC(name) PARCEL_NUMBER("bpf_" #name, struct xdp_stats, name),
#define SOCKET_STATISTIC(name) PARCEL_NUMBER("xsk_" #name, struct xdp_statistics, name),

static const struct parcel_member program_statistics[] = {XDP_STATS(PROGRAM_STATISTIC){0}};
static const struct parcel_member socket_statistics[] = {XSK_STATISTICS(SOCKET_STATISTIC){0}};

void fast_path_describe(const struct fast_path *fast_path, struct parcel *parcel)
{
	parcel_put_fd(parcel, "socket_map", xdp_program_socket_map(&fast_path->shared.program));
}

int fast_path_freeze(struct fast_path *fast_path, struct error *error)
{
	for (unsigned i = 0; i < fast_path->interface_count; i++)
		if (fast_path->interfaces[i].is_changing)
			return error_set(error, -EBUSY,
					 "%s is being set up again; try again when that is done",
					 fast_path->interfaces[i].name);
	fast_path->is_frozen = true;
	return 0;
}

void fast_path_thaw(struct fast_path *fast_path)
{
	fast_path->is_frozen = false;
}

void fast_path_save(const struct fast_path *fast_path, struct parcel *parcel)
{
	const struct xdp_stats program = xdp_program_stats(&fast_path->shared.program);
	const struct xdp_statistics sockets = fast_path_socket_statistics(fast_path);

	parcel_put_members(parcel, program_statistics, &program);
	parcel_put_members(parcel, socket_statistics, &sockets);
	for (unsigned i = 0; i < fast_path->interface_count; i++) {
		const struct xdp_interface *interface = &fast_path->interfaces[i];

		if (!*interface->name || interface->is_retired)
			continue;
		parcel_begin(parcel, "interface");
		parcel_put_number(parcel, "index", i);
		parcel_put_text(parcel, "name", interface->name);
		xdp_attachment_save(&interface->attachment, parcel);
		parcel_end(parcel);
	}
}

void fast_path_load(struct fast_path *fast_path, struct parcel_node *saved)
{
	struct xdp_stats program = {0};

	parcel_get_members(saved, program_statistics, &program);
	xdp_program_preset_stats(&fast_path->shared.program, &program);
	parcel_get_members(saved, socket_statistics, &fast_path->closed_sockets);
	for (unsigned i = 0; i < fast_path->interface_count; i++)
		*fast_path->interfaces[i].name = '\0';
	/* Each keeps its index, by which its sockets are in the map. */
	parcel_for_each(each, saved, "interface") {
		unsigned index = parcel_get_at_most(&each, "index", XDP_MAX_INTERFACES - 1);

		fast_path_occupy(fast_path, index, parcel_get_text(&each, "name") ?: "");
		fast_path->interfaces[index].ifindex = parcel_get_number(&each, "ifindex");
		fast_path->interfaces[index].inherited = each;
	}
}

void fast_path_take_over(struct fast_path *fast_path)
{
	fast_path_set_up_all(fast_path);
	pinned_maps_create(&fast_path->pinned, xdp_program_object(&fast_path->shared.program),
			   fast_path->names[0]);
	fast_path_thaw(fast_path);
}
