/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/daemon.h"

#include "daemon/cli/notify.h"
#include "daemon/cli/report.h"
#include "daemon/cli/shell.h"
#include "daemon/config/listeners.h"
#include "daemon/net/address.h"
#include "daemon/nic/tuning.h"
#include "daemon/rpc/listener.h"
#include "daemon/rpc/socket_file.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define MAX_CONNECT_LINES 16

struct daemon {
	const struct plan *plan;
	struct server_options options;
	struct tuning tunings[SERVER_MAX_INTERFACES];
	struct socket_file socket;
	struct rpc_service service;
	struct rpc_listener listener;
	struct loop_watch signals;
};

/* If one of them was closed, what we print would go to whichever descriptor took its number. */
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

/* Before any thread exists, so that all of them inherit the mask. */
static int catch_signals(struct daemon *daemon, struct error *error)
{
	struct sigaction hangup;
	sigset_t stopping;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&stopping);
	sigaddset(&stopping, SIGTERM);
	sigaddset(&stopping, SIGINT);
	/* A signalfd would report it even though nohup has asked to ignore it. */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		sigaddset(&stopping, SIGHUP);
	sigprocmask(SIG_BLOCK, &stopping, NULL);
	daemon->signals.ready = signal_arrived;
	daemon->signals.fd = signalfd(-1, &stopping, SFD_NONBLOCK | SFD_CLOEXEC);
	if (daemon->signals.fd < 0)
		return error_set(error, -errno, "cannot create a signalfd: %s", strerror(errno));
	return 0;
}

static void print_connect_line(struct target_address address, const char *nqn)
{
	char word[SHELL_WORD_SIZE(TARGET_NQN_SIZE)];

	listener_make_connectable(&address);
	printf("  nvme connect -t %s -a %s -s %u -n %s\n", address_transport_name(&address),
	       address.host, address.port, shell_quote(word, sizeof(word), nqn));
}

static void print_how_to_connect(const struct plan *plan)
{
	if (plan->namespace_by_default)
		puts("note: with no --ns, this exports a RAM disk, whose data ends with the "
		     "daemon");
	if (plan->open_by_default)
		puts("note: any host that reaches it may read and write; --allow-host restricts "
		     "that");
	if (plan->flags->host_keys.count)
		puts("note: hosts must authenticate; add --dhchap-secret and their key to the "
		     "command");
	puts("connect with:");
	for (unsigned i = 0; i < plan->listener_count; i++)
		print_connect_line(plan->listeners[i], plan->nqn);
}

static void print_how_to_connect_to_all(struct target *target)
{
	unsigned count = 0;

	list_for_each(struct target_subsystem, subsystem, target_subsystems(target), in_target) {
		if (subsystem->is_discovery)
			continue;
		list_for_each(struct target_listener, listener, &subsystem->listeners,
			      in_subsystem) {
			if (count == 0)
				puts("connect with:");
			if (count++ < MAX_CONNECT_LINES)
				print_connect_line(listener->address, subsystem->nqn);
		}
	}
	if (count > MAX_CONNECT_LINES)
		printf("  and %u more, which `nvme discover` lists\n", count - MAX_CONNECT_LINES);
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
		if (daemon->plan->config) {
			report_print_config_file(daemon->plan->config);
			print_how_to_connect_to_all(server_target(daemon->service.server));
		} else if (!daemon->plan->empty) {
			print_how_to_connect(daemon->plan);
		}
		log_escape(path, sizeof(path), daemon->socket.address.sun_path);
		printf("ready, with the control socket at %s\n", path);
		log_set_serving(true);
		fflush(stdout);
		notify_service_manager("READY=1");
	}
	report_release(&report);
	return result;
}

/* Clients that come early wait in the socket's backlog until the configuration is complete. */
static int configure_and_serve(struct daemon *daemon, struct error *error)
{
	struct rpc_service *service = &daemon->service;

	if (plan_apply(daemon->plan, service, error) < 0)
		return service->stop_requested ? 0 : error->code;
	if (rpc_listener_start(&daemon->listener, service, daemon->socket.fd, error) < 0)
		return error->code;

	int result = announce(daemon, error);

	while (result == 0 && !service->stop_requested)
		loop_run(server_loop(service->server));
	notify_service_manager("STOPPING=1");
	rpc_listener_stop(&daemon->listener);
	return result;
}

static int run_server(struct daemon *daemon, struct error *error)
{
	struct server *server = server_create(daemon->service.options, error);

	if (!server)
		return error->code;
	daemon->service.server = server;
	for (unsigned i = 0; i < daemon->options.interface_count; i++)
		tuning_repin_interrupts(&daemon->tunings[i]);

	int result = loop_watch(server_loop(server), &daemon->signals, EPOLLIN);

	if (result < 0) {
		error_set(error, result, "cannot watch for signals: %s", strerror(-result));
	} else {
		result = configure_and_serve(daemon, error);
		loop_unwatch(server_loop(server), &daemon->signals);
	}
	server_destroy(server);
	log_report_muted(true);
	log_set_serving(false);
	return result;
}

/* Without `tune` this still undoes the tuning of a daemon that was killed. */
static int run_tuned(struct daemon *daemon, bool tune, struct error *error)
{
	struct server_options *options = &daemon->options;

	for (unsigned i = 0; i < options->interface_count; i++) {
		tuning_begin(&daemon->tunings[i], NIC_SYSTEM_ROOT, options->interfaces[i],
			     tune ? options->cores : NULL, options->core_count, stdout);
		options->busy_poll = options->busy_poll || daemon->tunings[i].busy_poll;
	}

	int result = run_server(daemon, error);

	for (unsigned i = 0; i < options->interface_count; i++)
		tuning_end(&daemon->tunings[i]);
	return result;
}

int daemon_run(const struct server_options *options, const struct plan *plan,
	       const char *rpc_socket, bool tune, struct error *error)
{
	struct daemon daemon = {
		.plan = plan, .options = *options, .service = {.options = &daemon.options}};
	const struct privilege_needs privileges = {
		.fast_path = options->interface_count,
		.socket_priority = plan->empty || plan->config,
	};

	daemon.options.privileges = &privileges;
	raise_descriptor_limit();
	occupy_standard_descriptors();
	if (catch_signals(&daemon, error) < 0)
		return error->code;

	/* First, so that a second daemon gives up before it touches an interface or a drive. */
	int result = socket_file_open(&daemon.socket, rpc_socket, error);

	if (result == 0) {
		result = run_tuned(&daemon, tune, error);
		socket_file_close(&daemon.socket);
		rpc_listener_close(&daemon.listener);
	}
	close(daemon.signals.fd);
	return result;
}
