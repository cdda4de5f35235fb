/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/tcp/handshake.h"

#include "daemon/transport/tcp/secure_channel.h"
#include "nvme/support/crc32c.h"
#include "nvme/support/log.h"
#include "nvme/target/core/secure_channel.h"
#include "nvme/tls/handshake.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define MAX_BEGUN 256
#define MAX_FIRST_RECORD (8 * KIB) /* thrice a ClientHello with post-quantum key shares */
#define USUAL_STEPS 5		   /* with a HelloRetryRequest and a ChangeCipherSpec */
#define THREAD_NICENESS 10

struct nvme_tcp_handshake {
	struct nvme_tcp_connection *connection;
	struct handshake_lane *lane;
	struct list in_ready, in_begun;
	struct message step;
	unsigned steps;
	bool has_key;

	/* The thread's, while this is the one that runs. */
	struct tls_handshake *tls; /* NULL until it has begun */
	enum tls_handshake_status status;
	struct byte_queue record;
};

static void give_up(struct nvme_tcp_connection *connection, const char *cause)
{
	log_warning_by_cause(cause, "%s: closing the connection: %s", connection->peer, cause);
	counter_add(&connection->control->counters.tls_handshake_errors, 1);
	nvme_tcp_connection_end(connection, NVME_TCP_CLOSE_LINGER);
}

static void destroy(struct nvme_tcp_handshake *handshake)
{
	if (handshake->tls) {
		handshake->lane->begun_count--;
		handshake->connection->handshaker->begun_count--;
	}
	list_remove(&handshake->in_ready);
	list_remove(&handshake->in_begun);
	handshake->connection->handshake = NULL;
	tls_handshake_free(handshake->tls);
	byte_queue_free(&handshake->record);
	free(handshake);
}

void nvme_tcp_handshake_cancel(struct nvme_tcp_connection *connection)
{
	if (connection->handshaker->running != connection->handshake)
		destroy(connection->handshake);
}

/* Taking turns. */

static void follow_step(struct message *message);

static void run_step(struct message *message)
{
	static __thread bool is_nice;
	struct nvme_tcp_handshake *handshake =
		container_of(message, struct nvme_tcp_handshake, step);
	struct byte_queue *record = &handshake->record;
	size_t taken;

	if (!is_nice)
		setpriority(PRIO_PROCESS, gettid(),
			    getpriority(PRIO_PROCESS, gettid()) + THREAD_NICENESS);
	is_nice = true;
	handshake->status = tls_handshake_step(handshake->tls, record->bytes, record->end, &taken);
	worker_post(handshake->connection->control, message, follow_step);
}

static void evict_one(struct handshaker *handshaker)
{
	struct handshake_lane *fullest = handshaker->lanes;

	for (unsigned i = 1; i < HANDSHAKE_LANES; i++)
		if (handshaker->lanes[i].begun_count > fullest->begun_count)
			fullest = &handshaker->lanes[i];
	give_up(list_first(&fullest->begun, struct nvme_tcp_handshake, in_begun)->connection,
		"too many TLS handshakes are unfinished, and this is the oldest of the busiest "
		"peer");
}

static bool begin(struct handshaker *handshaker, struct nvme_tcp_handshake *handshake)
{
	if (handshaker->begun_count == MAX_BEGUN)
		evict_one(handshaker);
	handshake->tls = tls_handshake_new_server();
	if (!handshake->tls) {
		give_up(handshake->connection, "out of memory");
		return false;
	}
	list_append(&handshake->lane->begun, &handshake->in_begun);
	handshake->lane->begun_count++;
	handshaker->begun_count++;
	return true;
}

static void run_next(struct handshaker *handshaker)
{
	for (unsigned passed = 0; passed < HANDSHAKE_LANES && !handshaker->running; passed++) {
		struct list *ready =
			&handshaker->lanes[handshaker->next_lane++ % HANDSHAKE_LANES].ready;

		while (!list_is_empty(ready) && !handshaker->running) {
			struct nvme_tcp_handshake *handshake = container_of(
				list_take_first(ready), struct nvme_tcp_handshake, in_ready);

			if (handshake->tls || begin(handshaker, handshake)) {
				handshaker->running = handshake;
				mailbox_post(&handshaker->thread.mailbox, &handshake->step,
					     run_step);
			}
		}
	}
}

static void make_ready(struct nvme_tcp_handshake *handshake)
{
	/* One that could go first with each of many tiny records would keep the lane to itself. */
	if (handshake->steps++ && handshake->steps <= USUAL_STEPS)
		list_prepend(&handshake->lane->ready, &handshake->in_ready);
	else
		list_append(&handshake->lane->ready, &handshake->in_ready);
}

/* The results of a step. */

/* A host may offer an identity for each hash. Without a match, the failure names the best one. */
static void find_key(struct nvme_tcp_handshake *handshake)
{
	const struct tls_identity *offers;
	size_t count = tls_handshake_offers(handshake->tls, &offers);

	for (size_t i = 0; i < count; i++) {
		const struct tls_key *key =
			target_find_tls_key(handshake->connection->queue.target, offers[i].host_nqn,
					    offers[i].subsystem_nqn);

		if (!key)
			continue;
		tls_handshake_set_key(handshake->tls, i, key);
		handshake->connection->queue.tls_key_fingerprint = tls_key_fingerprint(key);
		handshake->has_key = true;
		if (tls_key_hash(key) == offers[i].hash)
			break;
	}
}

static void report_failure(const struct nvme_tcp_handshake *handshake)
{
	struct nvme_tcp_connection *connection = handshake->connection;
	const struct tls_identity *identity = tls_handshake_identity(handshake->tls);
	const char *cause = tls_handshake_failure(handshake->tls);

	/* Strangers have rate limits of their own, so that they cannot hide a known host's trouble.
	 */
	if (identity)
		log_warning_by_cause(
			handshake->has_key ? "known" : "unknown",
			"%s: closing the connection: the TLS handshake of host %s for %s "
			"has failed: %s",
			connection->peer, identity->host_nqn, identity->subsystem_nqn, cause);
	else
		log_warning("%s: closing the connection: its TLS handshake has failed: %s",
			    connection->peer, cause);
	counter_add(&connection->control->counters.tls_handshake_errors, 1);
	nvme_tcp_connection_end(connection, NVME_TCP_CLOSE_LINGER);
}

static void finish(struct nvme_tcp_handshake *handshake)
{
	struct nvme_tcp_connection *connection = handshake->connection;

	if (secure_channel_open(connection, tls_handshake_result(handshake->tls),
				tls_handshake_identity(handshake->tls)) < 0) {
		give_up(connection, "out of memory");
		return;
	}
	counter_add(&connection->control->counters.tls_handshakes, 1);
	destroy(handshake);
}

static void act_on_step(struct nvme_tcp_handshake *handshake)
{
	struct nvme_tcp_connection *connection = handshake->connection;
	struct iovec output = tls_handshake_output(handshake->tls);

	if (!send_queue_has_room(&connection->stream.sends, 2, output.iov_len)) {
		give_up(connection, "the host does not read its TLS handshake");
		return;
	}
	send_queue_copy_headers(&connection->stream.sends, output.iov_base, output.iov_len);
	handshake->record.end = 0;
	stream_resume(&connection->stream);
	if (handshake->status == TLS_HANDSHAKE_WANTS_KEY) {
		find_key(handshake);
		make_ready(handshake);
	} else if (handshake->status == TLS_HANDSHAKE_DONE) {
		finish(handshake);
	} else if (handshake->status == TLS_HANDSHAKE_FAILED) {
		report_failure(handshake);
	}
}

static void follow_step(struct message *message)
{
	struct nvme_tcp_handshake *handshake =
		container_of(message, struct nvme_tcp_handshake, step);
	struct nvme_tcp_connection *connection = handshake->connection;

	connection->handshaker->running = NULL;
	if (connection->has_ended) {
		destroy(handshake);
		nvme_tcp_connection_schedule_work(connection);
	} else {
		act_on_step(handshake);
	}
	run_next(connection->handshaker);
}

/* Input. */

/* As far as is known. */
static size_t record_size(const struct byte_queue *record)
{
	return TLS_HEADER_SIZE +
	       (record->end < TLS_HEADER_SIZE ? 0 : record->bytes[3] << 8 | record->bytes[4]);
}

/* A step gets one whole record, so nothing that follows the handshake is taken from the stream. */
static size_t take(struct stream_reader *reader, const uint8_t *bytes, size_t length)
{
	struct nvme_tcp_connection *connection =
		container_of(reader, struct nvme_tcp_connection, stream.reader);
	struct nvme_tcp_handshake *handshake = connection->handshake;
	size_t taken = 0;

	while (!connection->has_ended && taken < length) {
		struct byte_queue *record = &handshake->record;

		if (list_is_linked(&handshake->in_ready) ||
		    connection->handshaker->running == handshake)
			break;

		size_t part = MIN(length - taken, record_size(record) - record->end);

		if (byte_queue_append(record, bytes + taken, part) < 0) {
			give_up(connection, "out of memory");
		} else if (record_size(record) >
			   (handshake->tls ? TLS_MAX_RECORD : MAX_FIRST_RECORD)) {
			give_up(connection, "a record of its TLS handshake is too long");
		} else if (record->end == record_size(record)) {
			make_ready(handshake);
			run_next(connection->handshaker);
		}
		taken += part;
	}
	return connection->has_ended ? length : taken;
}

static bool start(struct handshaker *handshaker)
{
	for (unsigned i = 0; i < HANDSHAKE_LANES && !handshaker->thread.is_started; i++) {
		list_init(&handshaker->lanes[i].ready);
		list_init(&handshaker->lanes[i].begun);
	}
	return mailbox_thread_start(&handshaker->thread, "nvmfx-tls") == 0;
}

void nvme_tcp_handshake_begin(struct nvme_tcp_connection *connection)
{
	struct handshaker *handshaker = connection->handshaker;
	struct nvme_tcp_handshake *handshake =
		start(handshaker) ? malloc(sizeof(*handshake)) : NULL;
	const char *ip = connection->queue.peer_address.host;

	connection->stream.reader.take = take;
	if (!handshake) {
		give_up(connection, "there is no memory or no thread for its TLS handshake");
		return;
	}
	*handshake = (struct nvme_tcp_handshake){
		.connection = connection,
		.lane = &handshaker->lanes[crc32c(ip, strlen(ip)) % HANDSHAKE_LANES],
	};
	list_init(&handshake->in_ready);
	list_init(&handshake->in_begun);
	connection->handshake = handshake;
}

void handshaker_destroy(struct handshaker *handshaker)
{
	mailbox_thread_stop(&handshaker->thread);
}
