/* SPDX-License-Identifier: BSD-3-Clause */
/* The XDP program and its maps. The map calls are system calls, safe from any thread. */
#pragma once

#include "daemon/net/xdp/modes.h"
#include "daemon/worker/counters.h"
#include "nvme/support/error.h"
#include "nvmfx/xdp_maps.h"

struct bpf_object;
struct queue_socket;
struct steer_bpf;

struct xdp_program {
	struct steer_bpf *skeleton;
	unsigned worker_count;
	bool multi_buffer;
};

/*
 * `name` is an interface's, for the error. `socket_map` is an old daemon's, or negative. A socket
 * keeps alive each map that it is in, so sockets that outlast their daemon stay in one.
 */
int xdp_program_load(struct xdp_program *program, const char *name, unsigned worker_count,
		     int socket_map, struct error *error);
int xdp_program_socket_map(const struct xdp_program *program);
void xdp_program_unload(struct xdp_program *program);

struct bpf_object *xdp_program_object(const struct xdp_program *program);

/* Returns a link's descriptor or a negative errno. Closing the link detaches the program. */
int xdp_program_attach(const struct xdp_program *program, unsigned ifindex, enum xdp_mode mode);

/* Puts the program in the place of a link's present one, at one stroke. */
int xdp_program_replace(const struct xdp_program *program, int link_fd);

/* For SO_ATTACH_BPF on each listening socket. An accepted socket inherits it, and needs none. */
int xdp_program_listener_filter(const struct xdp_program *program);

/* `interface` is an index among the fast path's. With `ifindex` 0 nothing is redirected there. */
void xdp_program_set_ifindex(const struct xdp_program *program, unsigned interface,
			     unsigned ifindex);
void xdp_program_set_role(const struct xdp_program *program, unsigned interface,
			  struct xdp_role role);
struct xdp_queue_state *xdp_program_queue_states(const struct xdp_program *program,
						 unsigned interface);

/* A socket also leaves the map when it is closed. */
int xdp_program_add_socket(const struct xdp_program *program, unsigned interface,
			   const struct queue_socket *socket);
void xdp_program_remove_socket(const struct xdp_program *program, unsigned interface,
			       const struct queue_socket *socket);

/* Has XDP redirect a flow's packets to this worker, in place of any earlier one. */
int xdp_program_divert(const struct xdp_program *program, const struct flow_key *key,
		       unsigned worker, unsigned core);
void xdp_program_undivert(const struct xdp_program *program, const struct flow_key *key);
bool xdp_program_read_flow(const struct xdp_program *program, const struct flow_key *key,
			   struct flow_entry *entry);

/* Has XDP note where a kernel connection's packets arrive. */
void xdp_program_watch(const struct xdp_program *program, const struct flow_key *key);
void xdp_program_unwatch(const struct xdp_program *program, const struct flow_key *key);

/* As xdp_program_watch(), starting from what an old daemon's program has seen. */
void xdp_program_restore_watch(const struct xdp_program *program, const struct flow_key *key,
			       const struct watch_entry *entry);

/* Returns false if no packet has been seen. */
bool xdp_program_read_watch(const struct xdp_program *program, const struct flow_key *key,
			    struct watch_entry *entry);

/* nvmfx_stats, summed over the CPUs. */
struct xdp_stats xdp_program_stats(const struct xdp_program *program);

/* Before the program has run: starts them at an old daemon's sums. */
void xdp_program_preset_stats(const struct xdp_program *program, const struct xdp_stats *stats);

/* Visits those statistics, each named bpf_NAME. */
void xdp_program_report(const struct xdp_program *program, counter_visitor *visit, void *context);
