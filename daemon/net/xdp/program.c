/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/program.h"

#include "daemon/net/address.h"
#include "daemon/net/xdp/device.h"
#include "daemon/net/xdp/xsk_queue.h"
#include "nvme/support/log.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/if_link.h>
#include <stdlib.h>
#include <steer.skel.h>
#include <string.h>

#define MAP_FD(program, map) bpf_map__fd((program)->skeleton->maps.map)

/* libbpf's messages go to the debug log, so that a failure prints only our own. */
__attribute__((format(printf, 2, 0))) static int log_libbpf(enum libbpf_print_level level,
							    const char *format, va_list arguments)
{
	char line[1024];

	if (level == LIBBPF_DEBUG)
		return 0;
	vsnprintf(line, sizeof(line), format, arguments);
	log_debug("%s", line);
	return 0;
}

static bool is_socket_map(int fd, uint32_t slots)
{
	struct bpf_map_info info = {0};

	return fd >= 0 && bpf_obj_get_info_by_fd(fd, &info, &(uint32_t){sizeof(info)}) == 0 &&
	       info.type == BPF_MAP_TYPE_XSKMAP && info.max_entries == slots;
}

static int configure(struct xdp_program *program, int socket_map)
{
	struct steer_bpf *skeleton = program->skeleton;
	uint32_t slots = xdp_socket_slot(XDP_MAX_INTERFACES, 0, 0, program->worker_count);

	skeleton->rodata->worker_count = program->worker_count;
	if (program->multi_buffer)
		bpf_program__set_flags(skeleton->progs.nvmfx_steer, BPF_F_XDP_HAS_FRAGS);
	if (is_socket_map(socket_map, slots))
		return bpf_map__reuse_fd(skeleton->maps.nvmfx_xsks, socket_map);
	return bpf_map__set_max_entries(skeleton->maps.nvmfx_xsks, slots);
}

int xdp_program_load(struct xdp_program *program, const char *name, unsigned worker_count,
		     int socket_map, struct error *error)
{
	libbpf_set_print(log_libbpf);
	*program = (struct xdp_program){.worker_count = worker_count,
					.multi_buffer = xdp_kernel_has_multi_buffer()};
	program->skeleton = steer_bpf__open();

	int result = program->skeleton ? configure(program, socket_map) : -errno;

	if (result == 0)
		result = steer_bpf__load(program->skeleton);
	if (result == -EPERM || result == -EACCES)
		return error_set(
			error, result,
			"%s: cannot load the XDP program: permission denied; run as root (or "
			"with CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN, CAP_NET_RAW and CAP_IPC_LOCK), "
			"or omit --iface",
			name);
	if (result < 0)
		return error_set(
			error, result,
			"%s: cannot load the XDP program: %s; it needs Linux 5.18 or later with "
			"AF_XDP (--log-level debug says more), or omit --iface",
			name, strerror(-result));
	return 0;
}

void xdp_program_unload(struct xdp_program *program)
{
	steer_bpf__destroy(program->skeleton);
}

struct bpf_object *xdp_program_object(const struct xdp_program *program)
{
	return program->skeleton->obj;
}

int xdp_program_attach(const struct xdp_program *program, unsigned ifindex, enum xdp_mode mode)
{
	LIBBPF_OPTS(bpf_link_create_opts, options,
		    .flags = mode == XDP_MODE_NATIVE ? XDP_FLAGS_DRV_MODE : XDP_FLAGS_SKB_MODE);

	return bpf_link_create(bpf_program__fd(program->skeleton->progs.nvmfx_steer), ifindex,
			       BPF_XDP, &options);
}

int xdp_program_replace(const struct xdp_program *program, int link_fd)
{
	return bpf_link_update(link_fd, bpf_program__fd(program->skeleton->progs.nvmfx_steer),
			       NULL);
}

int xdp_program_socket_map(const struct xdp_program *program)
{
	return MAP_FD(program, nvmfx_xsks);
}

int xdp_program_listener_filter(const struct xdp_program *program)
{
	return bpf_program__fd(program->skeleton->progs.nvmfx_listener);
}

void xdp_program_set_ifindex(const struct xdp_program *program, unsigned interface,
			     unsigned ifindex)
{
	__atomic_store_n(&program->skeleton->bss->ifindexes[interface], ifindex, __ATOMIC_RELEASE);
}

void xdp_program_set_role(const struct xdp_program *program, unsigned interface,
			  struct xdp_role role)
{
	program->skeleton->bss->roles[interface] = role;
}

struct xdp_queue_state *xdp_program_queue_states(const struct xdp_program *program,
						 unsigned interface)
{
	return program->skeleton->bss->queue_states[interface];
}

int xdp_program_add_socket(const struct xdp_program *program, unsigned interface,
			   const struct queue_socket *socket)
{
	uint32_t slot = xdp_socket_slot(interface, socket->queue->id, socket->worker,
					program->worker_count);

	return bpf_map_update_elem(MAP_FD(program, nvmfx_xsks), &slot, &socket->watch.fd, BPF_ANY);
}

void xdp_program_remove_socket(const struct xdp_program *program, unsigned interface,
			       const struct queue_socket *socket)
{
	uint32_t slot = xdp_socket_slot(interface, socket->queue->id, socket->worker,
					program->worker_count);

	bpf_map_delete_elem(MAP_FD(program, nvmfx_xsks), &slot);
}

bool xdp_program_read_flow(const struct xdp_program *program, const struct flow_key *key,
			   struct flow_entry *entry)
{
	return bpf_map_lookup_elem(MAP_FD(program, nvmfx_flows), key, entry) == 0;
}

bool xdp_program_read_watch(const struct xdp_program *program, const struct flow_key *key,
			    struct watch_entry *entry)
{
	return bpf_map_lookup_elem(MAP_FD(program, nvmfx_watched), key, entry) == 0 &&
	       entry->ifindex;
}

static void format_endpoint(char text[XDP_ENDPOINT_SIZE], const uint8_t *bytes, uint16_t port)
{
	union socket_address socket_address;
	struct target_address address;
	char formatted[ADDRESS_TEXT_SIZE];

	socket_address_from_key(&socket_address, bytes, port);
	address_from_socket(&address, &socket_address);
	snprintf(text, XDP_ENDPOINT_SIZE, "%.*s", XDP_ENDPOINT_SIZE - 1,
		 address_format(&address, formatted));
}

int xdp_program_divert(const struct xdp_program *program, const struct flow_key *key,
		       unsigned worker, unsigned core)
{
	struct flow_entry entry = {0};
	struct watch_entry arrival;

	if (!xdp_program_read_flow(program, key, &entry) &&
	    xdp_program_read_watch(program, key, &arrival))
		entry = (struct flow_entry){.ifindex = arrival.ifindex,
					    .rx_queue = arrival.rx_queue};
	entry.worker = worker;
	entry.core = core;
	format_endpoint(entry.peer, key->peer_address, key->peer_port);
	format_endpoint(entry.local, key->local_address, key->local_port);
	return bpf_map_update_elem(MAP_FD(program, nvmfx_flows), key, &entry, BPF_ANY);
}

void xdp_program_undivert(const struct xdp_program *program, const struct flow_key *key)
{
	bpf_map_delete_elem(MAP_FD(program, nvmfx_flows), key);
}

void xdp_program_restore_watch(const struct xdp_program *program, const struct flow_key *key,
			       const struct watch_entry *entry)
{
	/* If the map is full, the connection counts as unseen and stays on its socket. */
	bpf_map_update_elem(MAP_FD(program, nvmfx_watched), key, entry, BPF_ANY);
}

void xdp_program_watch(const struct xdp_program *program, const struct flow_key *key)
{
	xdp_program_restore_watch(program, key, &(struct watch_entry){0});
}

void xdp_program_unwatch(const struct xdp_program *program, const struct flow_key *key)
{
	bpf_map_delete_elem(MAP_FD(program, nvmfx_watched), key);
}

struct xdp_stats xdp_program_stats(const struct xdp_program *program)
{
	const uint32_t only_entry = 0;
	int cpus = libbpf_num_possible_cpus();
	struct xdp_stats total = {0}, *per_cpu = cpus > 0 ? calloc(cpus, sizeof(*per_cpu)) : NULL;

	if (!per_cpu || bpf_map_lookup_elem(MAP_FD(program, nvmfx_stats), &only_entry, per_cpu) < 0)
		cpus = 0;
	for (int cpu = 0; cpu < cpus; cpu++) {
#define ADD_STAT(name) total.name += per_cpu[cpu].name;
		XDP_STATS(ADD_STAT)
	}
	free(per_cpu);
	return total;
}

void xdp_program_preset_stats(const struct xdp_program *program, const struct xdp_stats *stats)
{
	const uint32_t only_entry = 0;
	int cpus = libbpf_num_possible_cpus();
	struct xdp_stats *per_cpu = cpus > 0 ? calloc(cpus, sizeof(*per_cpu)) : NULL;

	if (!per_cpu)
		return;
	per_cpu[0] = *stats;
	bpf_map_update_elem(MAP_FD(program, nvmfx_stats), &only_entry, per_cpu, BPF_ANY);
	free(per_cpu);
}

void xdp_program_report(const struct xdp_program *program, counter_visitor *visit, void *context)
{
	const struct xdp_stats total = xdp_program_stats(program);

#define VISIT_STAT(name) visit(context, "bpf_" #name, total.name);
	XDP_STATS(VISIT_STAT)
}
