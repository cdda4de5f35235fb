/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/stream/zero_copy.h"

#include "daemon/net/route.h"
#include "daemon/net/socket_option.h"
#include "daemon/worker/buffer_references.h"
#include "nvme/support/sysfs.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <linux/errqueue.h> /* needs <time.h> */

/* Below these, pinning the pages and reading the report cost more than a copy. */
#define MIN_SEND (32 * KIB)
#define MIN_MEAN_PIECE (4 * KIB) /* every second piece is headers */

#define MAX_PIECES 64 /* in one send */

/* A host that stops reading must leave some of the worker's limit to others. */
#define SOCKET_LIMIT (MAX_REFERENCED / 4)
#define FIRST_SEND_LIMIT (128 * KIB)

#define SYSCTL_CHECK_PERIOD (100 * MILLISECOND)
#define ORPHAN_CHECK_PERIOD (100 * MILLISECOND)
#define ORPHAN_LIFETIME (60 * SECOND) /* for its peer to take the rest */

/* A socket that has been given up, and stays open only for its reports. */
struct orphan {
	struct loop_timer timer;
	struct worker *worker;
	int fd;
	uint32_t unreported;
	uint64_t abort_at;
	struct list records;
};

/* It fills one page of the pool, so that a send allocates nothing. */
struct send_record {
	struct list in_socket;
	uint32_t id;
	size_t referenced;
	struct worker *owner;
	struct message release;
	struct orphan orphan; /* used only in an orphan's first record */
	unsigned buffer_count;
	void *buffers[MAX_PIECES + 1]; /* the first is this page */
	uint8_t headers[];
};

#define HEADER_ROOM (BUFFER_PAGE_SIZE - sizeof(struct send_record))

void zero_copy_init(struct zero_copy *zero_copy)
{
	*zero_copy = (struct zero_copy){.is_allowed = zero_copy->is_allowed};
	list_init(&zero_copy->records);
}

/*
 * An MTU probe takes references to our pages that no report waits for (tcp_clone_payload). A socket
 * goes on probing after the setting is cleared, so once it has been seen, that is for good.
 */
static _Atomic bool has_seen_mtu_probing;

static bool kernel_may_probe_mtu(void)
{
	char text[16];

	if (has_seen_mtu_probing ||
	    sysfs_read(text, sizeof(text), "/proc/sys/net/ipv4/tcp_mtu_probing") < 0)
		return true;
	if (strcmp(text, "0") != 0)
		has_seen_mtu_probing = true;
	return has_seen_mtu_probing;
}

/* A socket that was made without probing starts it only after several timeouts. */
static bool kernel_may_probe_mtu_lately(const struct worker *worker)
{
	static __thread uint64_t next_check;
	static __thread bool may;

	if (worker->loop.now >= next_check) {
		next_check = worker->loop.now + SYSCTL_CHECK_PERIOD;
		may = kernel_may_probe_mtu();
	}
	return may;
}

/*
 * The kernel copies for a local receiver anyway. And on a veth, the GRO of some kernels (6.18.15)
 * merges the pages into a packet that no report waits for.
 */
void zero_copy_consider(struct zero_copy *zero_copy, const struct endpoints *endpoints)
{
	zero_copy->is_allowed = !kernel_may_probe_mtu() && route_leaves_by_nic(endpoints);
}

bool zero_copy_is_still_allowed(const struct zero_copy *zero_copy)
{
	return zero_copy->is_allowed && !has_seen_mtu_probing;
}

/* Sending. */

static bool is_worthwhile(const struct send_queue *sends)
{
	return sends->length >= MIN_SEND &&
	       sends->length > (size_t)send_queue_piece_count(sends) * MIN_MEAN_PIECE;
}

/* How much more of the pool the socket may refer to. A send may pass that by its last buffer. */
static size_t allowance(const struct zero_copy *zero_copy, const struct worker *worker)
{
	/* A record must not take the pages that the pool keeps for urgent commands. */
	if (!buffer_may_ref(worker) || worker->pool.free_bytes < worker->pool.size / 4)
		return 0;
	if (zero_copy->state == ZERO_COPY_UNTRIED)
		return FIRST_SEND_LIMIT;
	if (zero_copy->state != ZERO_COPY_ON || zero_copy->referenced >= SOCKET_LIMIT)
		return 0;
	return MIN(SOCKET_LIMIT - zero_copy->referenced,
		   MAX_REFERENCED - worker->buffers.referenced);
}

struct gathered {
	unsigned count;
	size_t length;
	struct iovec vectors[MAX_PIECES];
	void *buffers[MAX_PIECES]; /* to refer to; or NULL */
};

/* Stops at bytes that it cannot keep: those on the heap, or in another worker's pool. */
static void gather(struct gathered *gathered, struct send_queue *sends, struct send_record *record,
		   size_t allowed)
{
	const struct buffer_pool *pool = &record->owner->pool;
	size_t header_bytes = 0, referenced = 0, skip;
	void *last_buffer = NULL;

	gathered->count = gathered->length = 0;
	while (gathered->length < sends->length && gathered->count < MAX_PIECES) {
		const struct send_piece *piece = send_queue_find(sends, gathered->length, &skip);
		const void *bytes = piece->bytes;
		void *buffer = NULL;

		if (piece->kind == SEND_PIECE_HEADERS &&
		    piece->length <= HEADER_ROOM - header_bytes) {
			bytes = memcpy(record->headers + header_bytes, bytes, piece->length);
			header_bytes += piece->length;
		} else if (send_piece_is_in_buffer(piece) && piece->allocation == last_buffer) {
			/* TLS records cut a buffer into slices, for which one reference will do. */
		} else if (send_piece_is_in_buffer(piece) && referenced < allowed &&
			   buffer_pool_owns(pool, piece->allocation)) {
			buffer = last_buffer = piece->allocation;
			referenced += buffer_pool_size_of(pool, buffer);
		} else if (piece->kind != SEND_PIECE_ZEROS) {
			return;
		}
		gathered->buffers[gathered->count] = buffer;
		gathered->vectors[gathered->count++] = (struct iovec){(void *)bytes, piece->length};
		gathered->length += piece->length;
	}
}

static void add_reference(struct send_record *record, void *buffer)
{
	buffer_ref(record->owner, buffer);
	record->buffers[record->buffer_count++] = buffer;
	record->referenced += buffer_pool_size_of(&record->owner->pool, buffer);
}

static void keep_until_reported(struct zero_copy *zero_copy, struct send_record *record,
				const struct gathered *gathered, size_t written)
{
	add_reference(record, record);
	for (size_t i = 0, done = 0; i < gathered->count && done < written;
	     done += gathered->vectors[i++].iov_len) {
		if (gathered->buffers[i])
			add_reference(record, gathered->buffers[i]);
	}
	record->id = zero_copy->next_id++;
	list_append(&zero_copy->records, &record->in_socket);
	zero_copy->referenced += record->referenced;
	if (zero_copy->state == ZERO_COPY_UNTRIED)
		zero_copy->state = ZERO_COPY_AWAITS_REPORT;
	counter_add(&record->owner->counters.socket_zero_copy_sends, 1);
}

ssize_t zero_copy_send(struct zero_copy *zero_copy, struct worker *worker, int fd,
		       struct send_queue *sends, size_t *offered)
{
	size_t allowed =
		zero_copy->is_allowed && is_worthwhile(sends) ? allowance(zero_copy, worker) : 0;

	if (!allowed || kernel_may_probe_mtu_lately(worker))
		return 0;
	if (zero_copy->state == ZERO_COPY_UNTRIED && !set_option(fd, SOL_SOCKET, SO_ZEROCOPY, 1)) {
		zero_copy->state = ZERO_COPY_OFF;
		return 0;
	}

	struct send_record *record = buffer_pool_get(&worker->pool, BUFFER_PAGE_SIZE);
	struct gathered gathered;
	ssize_t written = 0;

	if (!record)
		return 0;
	record->owner = worker;
	record->buffer_count = record->referenced = 0;
	gather(&gathered, sends, record, allowed);
	*offered = gathered.length;

	const struct msghdr message = {.msg_iov = gathered.vectors, .msg_iovlen = gathered.count};

	if (gathered.length >= MIN_SEND)
		written = sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL | MSG_ZEROCOPY);
	if (written > 0)
		keep_until_reported(zero_copy, record, &gathered, written);
	buffer_pool_put(&worker->pool, record);
	/* The limit on locked memory, or that on the socket's reports. */
	return written < 0 && errno == ENOBUFS ? 0 : written;
}

/* Reports. */

static void release_on_owner(struct message *message)
{
	struct send_record *record = container_of(message, struct send_record, release);

	for (unsigned i = record->buffer_count; i--;)
		buffer_unref(record->owner, record->buffers[i]);
}

static void release(struct send_record *record, const struct worker *worker)
{
	list_remove(&record->in_socket);
	if (likely(record->owner == worker))
		release_on_owner(&record->release);
	else
		worker_post(record->owner, &record->release, release_on_owner);
}

static bool find_report(struct msghdr *message, struct sock_extended_err *report)
{
	for (struct cmsghdr *each = CMSG_FIRSTHDR(message); each;
	     each = CMSG_NXTHDR(message, each)) {
		if (each->cmsg_type ==
			    (each->cmsg_level == IPPROTO_IP ? IP_RECVERR : IPV6_RECVERR) &&
		    each->cmsg_len >= CMSG_LEN(sizeof(*report))) {
			memcpy(report, CMSG_DATA(each), sizeof(*report));
			return true;
		}
	}
	return false;
}

/* Reports may come in any order, and may cover sends from before an upgrade, which have no record.
 */
static bool covers(const struct sock_extended_err *report, const struct send_record *record)
{
	return report->ee_origin == SO_EE_ORIGIN_ZEROCOPY &&
	       record->id - report->ee_info <= report->ee_data - report->ee_info;
}

static bool read_report(int fd, struct sock_extended_err *report, struct sent_sample *sample)
{
	union {
		struct cmsghdr header;
		uint8_t bytes[CMSG_SPACE(sizeof(*report) + sizeof(struct sockaddr_in6)) +
			      CMSG_SPACE(sizeof(struct in6_pktinfo))];
	} control;
	uint8_t frame[SENT_SAMPLE_SIZE] = {0};
	struct msghdr message = {.msg_iov = &(struct iovec){frame, sizeof(frame)},
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control)};
	bool wants_device = sample && sample->awaits_device;

	if (wants_device)
		sent_sample_show_devices(fd, true);

	ssize_t received = recvmsg(fd, &message, MSG_ERRQUEUE | MSG_DONTWAIT);

	if (wants_device)
		sent_sample_show_devices(fd, false);
	if (received < 0 || !find_report(&message, report))
		return false;
	if (sample && report->ee_origin == SO_EE_ORIGIN_TIMESTAMPING)
		sent_sample_take(sample, frame, &message);
	return true;
}

bool zero_copy_take_report(struct zero_copy *zero_copy, struct worker *worker, int fd,
			   struct sent_sample *sample)
{
	struct sock_extended_err report;

	if (!read_report(fd, &report, sample))
		return false;
	if (report.ee_origin != SO_EE_ORIGIN_ZEROCOPY)
		return true;
	/* A late copy costs more than one made by the send. */
	if (report.ee_code & SO_EE_CODE_ZEROCOPY_COPIED)
		zero_copy->state = ZERO_COPY_OFF;
	else if (zero_copy->state == ZERO_COPY_AWAITS_REPORT)
		zero_copy->state = ZERO_COPY_ON;
	list_for_each_safe(struct send_record, record, &zero_copy->records, in_socket) {
		uint32_t id = record->id;

		if (!covers(&report, record))
			continue;
		zero_copy->referenced -= record->referenced;
		release(record, worker);
		if (id == report.ee_data)
			break;
	}
	return true;
}

/* Closing. */

/* The kernel drops what it has queued. It resets the peer, unless the socket is frozen. */
static bool abort_connection(int fd)
{
	const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};

	return connect(fd, &nowhere, sizeof(nowhere)) == 0;
}

static void check_orphan(struct loop_timer *timer)
{
	struct orphan *orphan = container_of(timer, struct orphan, timer);
	struct worker *worker = orphan->worker;
	struct sock_extended_err report;
	struct list records;

	if (worker->loop.now >= orphan->abort_at && abort_connection(orphan->fd))
		orphan->abort_at = NEVER;
	while (read_report(orphan->fd, &report, NULL))
		list_for_each(struct send_record, record, &orphan->records, in_socket)
			orphan->unreported -= covers(&report, record);
	if (orphan->unreported) {
		loop_timer_set(&worker->loop, timer, worker->loop.now + ORPHAN_CHECK_PERIOD);
		return;
	}
	close(orphan->fd);
	/* The orphan itself is in one of them. */
	list_init(&records);
	list_move_all(&records, &orphan->records);
	list_for_each_safe(struct send_record, record, &records, in_socket)
		release(record, worker);
}

static void make_orphan(struct zero_copy *zero_copy, struct worker *worker, int fd,
			uint64_t abort_at)
{
	struct send_record *first = list_first(&zero_copy->records, struct send_record, in_socket);
	struct orphan *orphan = &first->orphan;

	*orphan = (struct orphan){.worker = worker, .fd = fd, .abort_at = abort_at};
	list_init(&orphan->records);
	list_move_all(&orphan->records, &zero_copy->records);
	list_for_each(struct send_record, record, &orphan->records, in_socket)
		orphan->unreported++;
	loop_timer_init(&orphan->timer, check_orphan);
	check_orphan(&orphan->timer);
}

/* After close() the kernel would go on reading the pages, and report nothing. */
void zero_copy_close(struct zero_copy *zero_copy, struct worker *worker, int fd, bool aborts)
{
	while (zero_copy_is_pending(zero_copy) &&
	       zero_copy_take_report(zero_copy, worker, fd, NULL))
		continue;
	if (!zero_copy_is_pending(zero_copy)) {
		close(fd);
	} else if (aborts) {
		make_orphan(zero_copy, worker, fd, 0);
	} else {
		shutdown(fd, SHUT_RDWR);
		make_orphan(zero_copy, worker, fd, worker->loop.now + ORPHAN_LIFETIME);
	}
	zero_copy_init(zero_copy);
}
