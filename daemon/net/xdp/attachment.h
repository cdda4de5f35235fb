/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What is set up on an interface's device: the tuning, the XDP link, the queues and the
 * transmitters, in the best mode that works there. Opening it can take seconds, so a running daemon
 * does that on the set-up thread.
 */
#pragma once

#include "daemon/net/xdp/program.h"
#include "daemon/net/xdp/queue_set.h"
#include "daemon/nic/ntuple.h"
#include "daemon/nic/tuning.h"

struct transmitter;

/* What all interfaces have in common. */
struct xdp_shared {
	struct fast_path_options options;
	struct xdp_program program;
	struct worker *workers;
	const struct region *pools; /* theirs */
	const unsigned *cores;
	unsigned worker_count;
	struct parcel_node inherited; /* from fast_path_describe(), while a successor starts */
};

/* The best mode that may still be tried. */
enum xdp_mode_limit {
	XDP_LIMIT_NONE,
	XDP_LIMIT_COPY_MODE,
	XDP_LIMIT_OFF
};

struct xdp_attachment {
	/* These stay valid while it is closed. */
	const struct xdp_shared *shared;
	const char *name;
	unsigned index;
	struct xdp_device device;  /* as it was when it was last opened */
	enum xdp_mode_limit limit; /* after failures on that device */
	struct xdp_shortfall limit_reason;

	enum xdp_mode mode;
	struct xdp_shortfall shortfall;
	int link_fd;
	struct queue_set queues;
	struct transmitter *transmitters[MAX_WORKERS];
	struct tuning tuning;
	bool is_tuning_begun, busy_poll;
	struct ntuple_table *ntuple;
};

/*
 * Afterwards `mode` is the mode that it got, and `shortfall` says why that is not the best. Ending
 * up with XDP_MODE_OFF is an error only if the device is missing or in use, if the daemon lacks a
 * privilege or a resource, or if the options require what the device cannot do.
 */
int xdp_attachment_open(struct xdp_attachment *attachment, struct error *error);

/*
 * For an upgrade. Adopting takes the place of xdp_attachment_open(), once the old daemon has gone.
 * It keeps the mode, or the reason for having none.
 */
void xdp_attachment_save(const struct xdp_attachment *attachment, struct parcel *parcel);
int xdp_attachment_adopt(struct xdp_attachment *attachment, struct parcel_node *saved,
			 struct error *error);

/* No worker may be using it. Puts the device back as it was. May be repeated. */
void xdp_attachment_close(struct xdp_attachment *attachment);

/* Whether opening it again could have another outcome, now that the device is as `now` says. */
bool xdp_attachment_is_outdated(const struct xdp_attachment *attachment,
				const struct xdp_device *now);

void xdp_attachment_describe(const struct xdp_attachment *attachment, struct xdp_report *report);
