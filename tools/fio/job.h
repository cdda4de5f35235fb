/* SPDX-License-Identifier: BSD-3-Clause */
/* A job's state, and the engine's I/O path. */
#pragma once

#include "tools/fio/note.h"
#include "tools/fio/session.h"

/* fio.h comes last: it redefines some of our macros, which is silent only in a system header. */
#include <fio.h>

struct request {
	struct nvmfx_io io;
	struct nvme_sqe command; /* for a trim or a flush */
	struct io_u *io_u;
	struct connection *connection; /* NULL unless the request is in flight */
};

struct engine_job {
	struct engine_session session;
	struct list *next_to_poll; /* in the session's connections; may be the head */
	struct engine_disk *disks; /* one for each file */
	struct pollfd *pollfds;	   /* at most one for each file */

	/* One of each for each io_u. */
	struct request *requests;
	struct nvme_dsm_range *trim_ranges;
	struct io_u **events;
};

enum fio_q_status job_queue(struct thread_data *td, struct io_u *io_u);
int job_commit(struct thread_data *td);
int job_get_events(struct thread_data *td, unsigned min, unsigned max,
		   const struct timespec *timeout);
struct io_u *job_event(struct thread_data *td, int index);
char *job_error_details(struct io_u *io_u);
