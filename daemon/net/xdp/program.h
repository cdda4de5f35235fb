/* SPDX-License-Identifier: BSD-3-Clause */
/* The XDP program and its maps. The map calls are system calls, safe from any thread. */
#pragma once

#include "daemon/net/xdp/interface.h"
#include "daemon/worker/counters.h"
#include "nvmfx/xdp_maps.h"

struct bpf_object;
struct steer_bpf;

struct xdp_program {
	struct steer_bpf *skeleton;
	unsigned worker_count;
	bool multi_buffer;
};

int xdp_program_load(struct xdp_program *program, const struct xdp_interface *interfaces,
		     unsigned interface_count, unsigned worker_count, struct error *error);
void xdp_program_unload(struct xdp_program *program);

struct bpf_object *xdp_program_object(const struct xdp_program *program);

/* Attaches by link, so the program goes when `interface->link_fd` is closed or the daemon dies. */
int xdp_program_attach(const struct xdp_program *program, struct xdp_interface *interface,
		       enum xdp_mode wanted, struct error *error);

int xdp_program_add_socket(const struct xdp_program *program, unsigned interface_index,
			   unsigned queue, unsigned worker, int fd);

/* Diverts a flow's packets to a worker, or to another one. */
int xdp_program_divert(const struct xdp_program *program, const struct flow_key *key,
		       unsigned worker, unsigned core);
void xdp_program_undivert(const struct xdp_program *program, const struct flow_key *key);
bool xdp_program_read_flow(const struct xdp_program *program, const struct flow_key *key,
			   struct flow_entry *entry);

/* Has XDP note where a kernel connection's packets arrive. */
void xdp_program_watch(const struct xdp_program *program, const struct flow_key *key);
void xdp_program_unwatch(const struct xdp_program *program, const struct flow_key *key);

/* Returns false if no packet has been seen. */
bool xdp_program_read_watch(const struct xdp_program *program, const struct flow_key *key,
			    struct watch_entry *entry);

/* nvmfx_stats, summed over the CPUs. */
struct xdp_stats xdp_program_stats(const struct xdp_program *program);

/* Visits them as bpf_NAME. */
void xdp_program_report(const struct xdp_program *program, counter_visitor *visit, void *context);
