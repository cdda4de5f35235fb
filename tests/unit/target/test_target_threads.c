/* SPDX-License-Identifier: BSD-3-Clause */
/* A real worker thread under a control thread that keeps changing things. Best under a sanitizer.
 */
#include "tests/unit/support/fake_transport.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#define ROUNDS 200
#define WRITES_PER_ROUND 50
#define HANG_LIMIT_MS 60000

struct writer {
	struct fake_request *write;
	pthread_barrier_t round;
	unsigned succeeded;
};

/* Sleeps as a worker does, so a lost wake-up leaves the write unfinished. */
static void wait_for(const struct fake_request *command, struct mailbox *mailbox)
{
	struct pollfd wake = {.fd = mailbox->wake_fd, .events = POLLIN};
	eventfd_t count;

	while (command->status == STILL_RUNNING && poll(&wake, 1, HANG_LIMIT_MS) > 0) {
		eventfd_read(wake.fd, &count);
		mailbox_deliver(mailbox);
	}
}

/* Each round's writes go to the namespace that is being added meanwhile. */
static void *run_writer(void *argument)
{
	struct writer *writer = argument;
	struct fake_request *write = writer->write;

	for (unsigned round = 0; round < ROUNDS; round++) {
		pthread_barrier_wait(&writer->round);
		for (unsigned i = 0; i < WRITES_PER_ROUND && write->status != STILL_RUNNING; i++) {
			write->request.sqe.nsid = round + 2;
			if (target_request_prepare(&write->request)) {
				write->request.sqe.nsid = 1;
				if (target_request_prepare(&write->request))
					continue;
			}
			write->status = STILL_RUNNING;
			target_request_execute(&write->request);
			wait_for(write, &fake.worker_mailboxes[1]);
			writer->succeeded += write->status == 0;
		}
		pthread_barrier_wait(&writer->round);
	}
	return NULL;
}

static void writes_survive_write_holds_and_new_namespaces(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct writer writer = {.write = fake_write_block(fake_io_queue(admin, 1), 1, 0, 7)};
	pthread_t thread;

	pthread_barrier_init(&writer.round, NULL, 2);
	assert_int_equal(pthread_create(&thread, NULL, run_writer, &writer), 0);
	for (unsigned round = 0; round < ROUNDS; round++) {
		struct fake_queue *victim = fake_io_queue(admin, 2);

		target_queue_detach(&victim->queue); /* begins a write hold */
		pthread_barrier_wait(&writer.round);
		fake_add_disk(fake.subsystem, 0);
		target_tick(fake.target, fake.now);
		fake_fetch(admin, log_sqe(NVME_LOG_LID_SMART, 0, 512), 512);
		fake_lose_queue(victim); /* lowers it */
		pthread_barrier_wait(&writer.round);
	}
	pthread_join(thread, NULL);
	pthread_barrier_destroy(&writer.round);
	assert_int_equal(writer.succeeded, ROUNDS * WRITES_PER_ROUND);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(writes_survive_write_holds_and_new_namespaces),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
