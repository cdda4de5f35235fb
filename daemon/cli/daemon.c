/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/daemon.h"

#include "daemon/cli/report.h"
#include "daemon/config/listeners.h"
#include "daemon/mirrors/supervisor.h"
#include "daemon/move/move.h"
#include "daemon/net/address.h"
#include "daemon/rpc/listener.h"
#include "daemon/rpc/socket_file.h"
#include "daemon/state/retry.h"
#include "daemon/subsystem_move/copies.h"
#include "daemon/upgrade/parent.h"
#include "daemon/upgrade/upgrade.h"
#include "nvme/support/log.h"
#include "nvme/support/options.h"
#include "nvme/target/queue.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

struct daemon {
	struct plan *plan; /* NULL in a successor */
	struct state state;
	struct privilege_needs privileges;
	struct server_options options;
	struct socket_file socket;
	struct rpc_service service;
	struct rpc_listener listener;
	struct loop_watch signals;
	struct upgrade upgrade;
};

/* If stdout or stderr were closed, output would go to whichever file took its number. */
static void occupy_standard_descriptors(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	while (fd >= 0 && fd <= STDERR_FILENO);
	if (fd >= 0)
		close(fd);
}

/* Every queue is a connection, and a host makes one for each of its cores. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static void signal_arrived(struct loop_watch *watch, uint32_t events)
{
	struct daemon *daemon = container_of(watch, struct daemon, signals);
	struct signalfd_siginfo signal;

	(void)events;
	if (read(watch->fd, &signal, sizeof(signal)) == sizeof(signal))
		rpc_service_request_stop(&daemon->service);
}

/* Must run before any thread is made, so that all threads inherit the signal mask. */
static int catch_signals(struct daemon *daemon, struct error *error)
{
	struct sigaction hangup;
	sigset_t stopping;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&stopping);
	sigaddset(&stopping, SIGTERM);
	sigaddset(&stopping, SIGINT);
	/* A signalfd reports even an ignored signal, so SIGHUP is left out under nohup. */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		sigaddset(&stopping, SIGHUP);
	sigprocmask(SIG_BLOCK, &stopping, NULL);
	daemon->signals.ready = signal_arrived;
	daemon->signals.fd = signalfd(-1, &stopping, SFD_NONBLOCK | SFD_CLOEXEC);
	if (daemon->signals.fd < 0)
		return error_set(error, -errno, "cannot create a signalfd: %s", strerror(errno));
	return 0;
}

static void print_notes(const struct plan *plan)
{
	if (!plan->exports_by_flags)
		return;
	if (plan->namespace_by_default)
		puts("note: with no --ns, this exports a RAM disk, whose data ends with the "
		     "daemon");
	if (plan->admits_first_address)
		puts("note: the disk belongs to the first address that connects; --allow-host or "
		     "--allow-any-host lets others in");
	else if (plan->open_by_default)
		puts("note: any host that reaches it may read and write; --allow-host restricts "
		     "that");
	if (plan->flags->host_keys.count)
		puts("note: hosts must authenticate; add --dhchap-secret and their key to the "
		     "command");
}

static void log_host_cut_off(void *nqn, const struct target_controller_summary *controller)
{
	log_info("stopping, which cuts off host %s from %s", controller->host_nqn, (char *)nqn);
}

/* For a stop by a signal, as from systemd, which has nobody else to tell. */
static void log_hosts_cut_off(struct server *server)
{
	list_for_each(struct target_subsystem, subsystem, target_subsystems(server_target(server)),
		      in_target)
		if (!subsystem->is_discovery)
			target_subsystem_visit_controllers(subsystem, log_host_cut_off,
							   subsystem->nqn);
}

static int call_self(void *service, const char *method, json_object **result, struct error *error)
{
	return rpc_call_and_wait(service, method, NULL, result, error);
}

static int announce(struct daemon *daemon, struct error *error)
{
	char path[4 * sizeof(struct sockaddr_un)];
	struct report report;
	int result = report_fetch(&report, call_self, &daemon->service, error);

	if (result == 0) {
		report_print_configuration(&report);
		if (daemon->plan->config_path)
			report_print_config_file(daemon->plan->config);
		print_notes(daemon->plan);
		report_print_how_to_connect(daemon->service.server);
		log_escape(path, sizeof(path), daemon->socket.address.sun_path);
		printf("ready, with the control socket at %s\n", path);
		log_set_serving(true);
		fflush(stdout);
		upgrade_notify(&daemon->upgrade, "READY=1");
	}
	report_release(&report);
	return result;
}

static int watch_signals(struct daemon *daemon, struct error *error)
{
	int result = loop_watch(server_loop(daemon->service.server), &daemon->signals, EPOLLIN);

	if (result < 0)
		return error_set(error, result, "cannot watch for signals: %s", strerror(-result));
	return 0;
}

/* `result` is that of the last step before. It serves only if that has not failed. */
static int serve(struct daemon *daemon, int result)
{
	struct rpc_service *service = &daemon->service;

	retry_start(&daemon->state);
	supervisor_start(service);
	while (result == 0 && !service->stop_requested)
		if (!upgrade_work(&daemon->upgrade))
			loop_run(server_loop(service->server));
	upgrade_notify(&daemon->upgrade, "STOPPING=1");
	upgrade_cancel(&daemon->upgrade);
	moves_hold(&daemon->state, true);
	log_hosts_cut_off(service->server);
	rpc_listener_stop(&daemon->listener);
	supervisor_stop(service);
	retry_stop(&daemon->state);
	subsystem_copies_pause();
	return result;
}

/* Clients that come early wait in the socket's backlog until the configuration is complete. */
static int configure_and_serve(struct daemon *daemon, struct error *error)
{
	struct rpc_service *service = &daemon->service;

	if (watch_signals(daemon, error) < 0 || upgrade_start(&daemon->upgrade, error) < 0 ||
	    state_attach(&daemon->state, service, error) < 0 ||
	    state_restore(&daemon->state, daemon->plan, error) < 0 ||
	    moves_restore(&daemon->state, false, error) < 0 ||
	    subsystem_copies_restore(service, error) < 0)
		return service->stop_requested ? 0 : error->code;
	if (rpc_listener_start(&daemon->listener, service, state_call_start, daemon->socket.fd,
			       error) < 0)
		return error->code;
	return serve(daemon, announce(daemon, error));
}

static int take_over_and_serve(struct daemon *daemon, struct error *error)
{
	upgrade_take_over(&daemon->upgrade, &daemon->state);
	return serve(daemon, watch_signals(daemon, error));
}

static int run_server(struct daemon *daemon, struct error *error)
{
	daemon->options.privileges = &daemon->privileges;
	daemon->options.store = daemon->state.store;
	daemon->options.service = &daemon->service;
	daemon->privileges.fast_path = daemon->options.interface_count;

	struct server *server = server_create(&daemon->options, error);

	if (!server && !daemon->plan)
		upgrade_give_up(&daemon->upgrade, error);
	if (!server)
		return error->code;
	daemon->service.server = server;

	int result = (daemon->plan ? configure_and_serve : take_over_and_serve)(daemon, error);

	loop_unwatch(server_loop(server), &daemon->signals);
	upgrade_stop(&daemon->upgrade);
	if (result < 0)
		server_destroy(server);
	else
		result = server_destroy_checked(server, error);
	if (result == 0 && store_failure(daemon->state.store))
		result = error_set(error, -EIO, "the last changes are not stored: %s",
				   store_failure(daemon->state.store)->text);
	log_report_muted(true);
	log_set_serving(false);
	return result;
}

/* A transport that RPC made, or may make, can have a socket priority. */
static bool may_need_socket_priority(const struct daemon *daemon)
{
	json_object *tcp = model_find(daemon->state.history.stored, MODEL_TRANSPORTS, "TCP");

	return !daemon->plan->exports_by_flags ||
	       json_get_number(json_get(tcp, "params"), "sock_priority");
}

static int run_with_state(struct daemon *daemon, struct error *error)
{
	struct state *state = &daemon->state;
	struct plan *plan = daemon->plan;

	if (plan_complete(plan, &state->history, error) < 0)
		return EXIT_USAGE;
	if (plan->exports_by_flags && !plan->nqn)
		plan->nqn = state_default_nqn(state);
	if (plan_make_config(plan, &state->history, &daemon->options, error) < 0)
		return EXIT_FAILURE;
	daemon->privileges.socket_priority = may_need_socket_priority(daemon);
	return run_server(daemon, error) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void close_state_and_socket(struct daemon *daemon, int exit_status,
				   const struct error *error)
{
	state_close(&daemon->state);
	socket_file_close(&daemon->socket);
	if (exit_status != EXIT_SUCCESS)
		rpc_listener_report(&daemon->listener, error);
	rpc_listener_close(&daemon->listener);
}

int daemon_run(const struct server_options *options, struct plan *plan, const char *rpc_socket,
	       const char *state_directory, struct error *error)
{
	struct daemon daemon = {
		.plan = plan, .options = *options, .service = {.options = &daemon.options}};
	int exit_status = EXIT_FAILURE;

	raise_descriptor_limit();
	occupy_standard_descriptors();

	int link = parent_start(error);

	if (link < 0 || catch_signals(&daemon, error) < 0)
		return EXIT_FAILURE;
	upgrade_init(&daemon.upgrade, link, &daemon.service, &daemon.listener, &daemon.socket);

	/* The socket comes first, so that a second daemon fails before it touches anything. */
	if (socket_file_open(&daemon.socket, rpc_socket, error) == 0) {
		if (state_open(&daemon.state, state_directory, rpc_socket, plan->flags->empty,
			       error) == 0)
			exit_status = run_with_state(&daemon, error);
		close_state_and_socket(&daemon, exit_status, error);
	}
	close(daemon.signals.fd);
	return exit_status;
}

int daemon_take_over(const struct server_options *options, int link, struct error *error)
{
	struct daemon daemon = {.options = *options, .service = {.options = &daemon.options}};

	raise_descriptor_limit();
	occupy_standard_descriptors();
	if (parent_join(link, error) < 0 || catch_signals(&daemon, error) < 0)
		return EXIT_FAILURE;
	upgrade_init(&daemon.upgrade, link, &daemon.service, &daemon.listener, &daemon.socket);
	upgrade_inherit(&daemon.upgrade, &daemon.state, &daemon.options, &daemon.privileges);

	int exit_status = run_server(&daemon, error) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;

	close_state_and_socket(&daemon, exit_status, error);
	close(daemon.signals.fd);
	return exit_status;
}
