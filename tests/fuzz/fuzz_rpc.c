/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control socket's reader and every method, on a server with one worker. The input is what a
 * client sends, in up to three pieces.
 *
 * Every reply is JSON in UTF-8; the connection comes to an end; and whatever state the calls have
 * made is saved as a file that loads.
 */
#include "daemon/config/config.h"
#include "daemon/rpc/listener.h"
#include "tests/fuzz/support/cell.h"
#include "tests/fuzz/support/json_mutator.h"

#include "daemon/methods/methods.h"
#include "daemon/state/state.h"
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define PIECES 3
#define PATIENCE SECOND
#define SAVED_PATH "/srv/saved.json"

static struct client {
	struct loop *loop;
	struct loop_watch watch;
	struct loop_task speak;
	const uint8_t *data;
	size_t left, piece;
	FILE *replies;
	bool has_ended;
	struct rpc_service *service;
	struct loop_timer patience;
} client;

/* A call may be asked to wait for days, as bdev_get_bdevs can. It must end when the daemon stops.
 */
static void stop_daemon(struct loop_timer *timer)
{
	(void)timer;
	rpc_service_request_stop(client.service);
}

/* One piece in each pass of the loop. */
static void speak(struct loop_task *task)
{
	size_t length = MIN(client.left, client.piece);
	ssize_t sent = send(client.watch.fd, client.data, length, MSG_NOSIGNAL);

	client.data += MAX(sent, 0);
	client.left -= MAX(sent, 0);
	if (client.left && (sent > 0 || errno == EAGAIN))
		loop_task_schedule(client.loop, task);
	else
		shutdown(client.watch.fd, SHUT_WR);
}

static void hear(struct loop_watch *watch, uint32_t events)
{
	char bytes[16 * KIB];
	ssize_t length = recv(watch->fd, bytes, sizeof(bytes), 0);

	(void)events;
	if (length > 0) {
		fwrite(bytes, 1, length, client.replies);
	} else if (length == 0 || errno != EAGAIN) {
		client.has_ended = true;
		loop_stop(client.loop);
	}
}

static void check_replies(const char *text)
{
	json_tokener *parser = json_tokener_new();

	json_tokener_set_flags(parser, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
	for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
		json_object *reply = json_tokener_parse_ex(parser, text, (int)(end - text));

		assert_non_null(reply);
		for (size_t i = 0; i < MAX(json_count(reply), 1); i++) {
			json_object *each = json_at(reply, i) ?: reply;

			assert_true(json_object_object_get_ex(each, "result", NULL) !=
				    json_object_object_get_ex(each, "error", NULL));
		}
		json_object_put(reply);
		json_tokener_reset(parser);
	}
	assert_true(!*text || !client.has_ended);
	json_tokener_free(parser);
}

static void converse(struct rpc_service *service, const uint8_t *data, size_t size)
{
	const struct sockaddr_un address = {AF_UNIX, "/control"};
	const int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
	int listening = socket(AF_UNIX, type, 0);
	struct rpc_listener listener;
	struct error error;
	char *replies;
	size_t length;

	client = (struct client){server_loop(service->server),
				 {socket(AF_UNIX, type, 0), hear},
				 .service = service,
				 .data = data,
				 .left = size,
				 .piece = size / PIECES + 1,
				 .replies = open_memstream(&replies, &length)};
	assert_int_equal(bind(listening, (const void *)&address, sizeof(address)), 0);
	assert_int_equal(listen(listening, 1), 0);
	assert_int_equal(connect(client.watch.fd, (const void *)&address, sizeof(address)), 0);
	assert_int_equal(
		rpc_listener_start(&listener, service, state_call_start, listening, &error), 0);
	assert_int_equal(loop_watch(client.loop, &client.watch, EPOLLIN), 0);
	loop_task_init(&client.speak, speak);
	loop_task_schedule(client.loop, &client.speak);
	loop_timer_init(&client.patience, stop_daemon);
	loop_timer_set(client.loop, &client.patience, clock_now() + PATIENCE);
	while (!client.has_ended && !service->stop_requested)
		loop_run(client.loop);
	loop_timer_cancel(&client.patience);
	loop_task_cancel(&client.speak);
	loop_unwatch(client.loop, &client.watch);
	rpc_listener_stop(&listener);
	rpc_listener_close(&listener);
	close(client.watch.fd);
	close(listening);
	fclose(client.replies);
	check_replies(replies);
	free(replies);
}

static bool save(struct rpc_service *service)
{
	json_object *saved;
	struct error error;

	if (rpc_call_and_wait(service, "nvmfx_get_config", NULL, &saved, &error) < 0)
		return false;

	const char *text = json_object_to_json_string(saved);

	cell_write_file(SAVED_PATH, text, strlen(text));
	json_object_put(saved);
	return true;
}

static void check_that_it_loads(const struct server_options *options)
{
	struct error error;
	struct config *config = config_read(SAVED_PATH, &error);

	if (!config || config_dry_run(config, options, NULL, &error) < 0)
		fail_msg("what was saved does not load: %s", error.text);
	config_free(config);
}

static void serve(const uint8_t *data, size_t size)
{
	struct server_options options = {.core_count = 1, .is_dry_run = true};
	struct rpc_service service = {.options = &options};
	struct error error;
	cpu_set_t allowed;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	while (!CPU_ISSET(options.cores[0], &allowed))
		options.cores[0]++;
	service.server = server_create(&options, &error);
	assert_non_null(service.server);
	converse(&service, data, size);

	bool is_saved = save(&service);

	server_destroy(service.server);
	if (is_saved)
		check_that_it_loads(&options);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	(void)argc, (void)argv;
	methods_register();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	cell_run(serve, data, size);
	return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
	return mutate_json(data, size, room, seed);
}
