/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/upgrade/parent.h"

#include "daemon/upgrade/link.h"
#include "daemon/upgrade/permit.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define PREDECESSOR_GRACE (2 * SECOND) /* to close the state's database, before it is killed */
#define EXIT_BY_SIGNAL 128

struct child {
	pid_t pid; /* 0: there is none */
	int link;
};

struct parent {
	struct child current, successor;
	pid_t predecessor; /* it has handed over, and has not exited yet */
	uint64_t kill_predecessor_at;
	bool may_commit; /* the successor has not been killed, and no stop is under way */
	int signals, permit;
	sigset_t first_mask;
};

/* With room for one more. */
static char **arguments;
static int argument_count;

void parent_note_arguments(int argc, char **argv)
{
	arguments = calloc(argc + 2, sizeof(*arguments));
	argument_count = argc - (argc && strcmp(argv[argc - 1], "--") == 0);
	if (arguments)
		memcpy(arguments, argv, argument_count * sizeof(*arguments));
}

/* Nobody would wait for a daemon without its parent, so `kill -9` of that ends both. */
static void die_with(pid_t parent)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
}

int parent_join(int link, struct error *error)
{
	struct ucred parent;
	socklen_t size = sizeof(parent);

	/*
	 * A daemon gives its parent's choice of successor every descriptor. With no_new_privs,
	 * which a true parent sets, file capabilities have given us nothing that ours lacks.
	 */
	if (getsockopt(link, SOL_SOCKET, SO_PEERCRED, &parent, &size) < 0 ||
	    parent.pid != getppid() || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1)
		return error_set(error, -EINVAL,
				 "--" LINK_OPTION " is for `nvmfxd upgrade` alone; a script that "
				 "stands in for nvmfxd must `exec` it");
	fcntl(link, F_SETFD, FD_CLOEXEC);
	die_with(parent.pid); /* again, as running a program with file capabilities undoes it */
	return 0;
}

static void close_link(struct child *child)
{
	if (child->link >= 0)
		close(child->link);
	child->link = -1;
}

/* In the child. If it returns, errno says why. */
static void run_successor(const struct parent *parent, const char *program, int link)
{
	char option[32];

	snprintf(option, sizeof(option), "--" LINK_OPTION "=%d", link);
	arguments[0] = (char *)program;
	arguments[argument_count] = option;
	sigprocmask(SIG_SETMASK, &parent->first_mask, NULL);
	if (fcntl(link, F_SETFD, 0) == 0)
		execv(program, arguments);
}

/* A failure to run the program goes straight to the daemon, so that the parent never waits. */
static int fork_successor(struct parent *parent, const char *program, const int link[2],
			  const int channel[2])
{
	pid_t self = getpid(), pid = fork();
	struct error error;

	if (pid < 0)
		return -errno;
	if (pid == 0) {
		die_with(self);
		if (link_send(link[0], LINK_PREDECESSOR, parent->current.pid, NULL, channel[1]) <
			    0 ||
		    link_send(parent->current.link, LINK_SPAWNED, 0, program, channel[0]) < 0)
			_exit(EXIT_FAILURE);
		run_successor(parent, program, link[1]);
		error_set(&error, -errno, "cannot run it: %m");
		link_send(parent->current.link, LINK_REFUSED, error.code, error.text, -1);
		_exit(EXIT_FAILURE);
	}
	parent->successor = (struct child){pid, link[0]};
	parent->may_commit = true;
	return 0;
}

static int spawn(struct parent *parent, struct error *error)
{
	int link[2] = {-1, -1}, channel[2] = {-1, -1};
	char program[PATH_MAX];

	if (permit_take(parent->permit, program, error) < 0)
		return error->code;
	if (parent->successor.pid || parent->predecessor)
		return error_set(error, -EBUSY,
				 "process %d, of the last upgrade, has not exited yet; try again "
				 "when it has",
				 parent->successor.pid ?: parent->predecessor);
	/* The path as it was given, so that a link that now leads elsewhere is followed anew. */
	if (!*program) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		snprintf(program, sizeof(program), "%s", (const char *)getauxval(AT_EXECFN));

	int result = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0 ||
				     socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) < 0
			     ? -errno
			     : fork_successor(parent, program, link, channel);
	const int unused[] = {result < 0 ? link[0] : -1, link[1], channel[0], channel[1]};

	for (size_t i = 0; i < ARRAY_SIZE(unused); i++)
		if (unused[i] >= 0)
			close(unused[i]);
	if (result < 0)
		return error_set(error, result, "cannot start a process: %s", strerror(-result));
	return 0;
}

/* The daemon hears of it when the successor has been reaped. */
static void kill_successor(struct parent *parent)
{
	parent->may_commit = false;
	if (parent->successor.pid)
		kill(parent->successor.pid, SIGKILL);
}

static void commit(struct parent *parent)
{
	if (!parent->may_commit ||
	    link_send(parent->successor.link, LINK_COMMITTED, 0, NULL, -1) < 0) {
		kill_successor(parent);
		return;
	}
	link_send(parent->current.link, LINK_COMMITTED, 0, NULL, -1);
	close_link(&parent->current);
	parent->predecessor = parent->current.pid;
	parent->kill_predecessor_at = clock_now() + PREDECESSOR_GRACE;
	parent->current = parent->successor;
	parent->successor = (struct child){.link = -1};
	parent->may_commit = false;
}

static void notify_systemd(const char *state)
{
	/* Other messages could hand the service's manager another main process. */
	bool is_known = strcmp(state, "READY=1") == 0 || strcmp(state, "STOPPING=1") == 0;
	int result = is_known ? sd_notify(0, state) : 0;

	if (result < 0)
		log_warning("NOTIFY_SOCKET: cannot send %s: %s", state, strerror(-result));
}

/* Returns false if there was none. */
static bool serve_request(struct parent *parent)
{
	struct link_message message;
	struct error error;
	int result = link_receive(parent->current.link, &message, NULL);

	if (result == -EPIPE)
		close_link(&parent->current);
	if (result < 0)
		return false;
	if (message.type == LINK_NOTIFY)
		notify_systemd(message.text);
	else if (message.type == LINK_SPAWN && spawn(parent, &error) < 0)
		link_send(parent->current.link, LINK_REFUSED, error.code, error.text, -1);
	else if (message.type == LINK_COMMIT)
		commit(parent);
	else if (message.type == LINK_ABORT)
		kill_successor(parent);
	return true;
}

/* Whoever waits for us may start another daemon at once, so ours must all have gone. */
static _Noreturn void exit_as(struct parent *parent, int status)
{
	const pid_t others[] = {parent->successor.pid, parent->predecessor};
	sigset_t fatal;

	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (others[i] && kill(others[i], SIGKILL) == 0)
			waitpid(others[i], NULL, 0);
	if (WIFEXITED(status))
		_exit(WEXITSTATUS(status));
	/* The daemon's core file is the one that matters. */
	prctl(PR_SET_DUMPABLE, 0);
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&fatal);
	sigaddset(&fatal, WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &fatal, NULL);
	raise(WTERMSIG(status));
	_exit(EXIT_BY_SIGNAL + WTERMSIG(status)); /* a container's first process survives that */
}

/* As a container's first process, it reaps orphans too. */
static void reap(struct parent *parent)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		/* A daemon's last words may be STOPPING=1, or the commit. */
		while (pid == parent->current.pid && serve_request(parent))
			continue;
		if (pid == parent->current.pid)
			exit_as(parent, status);
		if (pid == parent->predecessor) {
			parent->predecessor = 0;
			parent->kill_predecessor_at = NEVER;
			link_send(parent->current.link, LINK_PREDECESSOR_ENDED, 0, NULL, -1);
		} else if (pid == parent->successor.pid) {
			parent->successor.pid = 0;
			parent->may_commit = false;
			close_link(&parent->successor);
			link_send(parent->current.link, LINK_SUCCESSOR_ENDED, status, NULL, -1);
		}
	}
}

static void take_signal(struct parent *parent)
{
	struct signalfd_siginfo signal;

	if (read(parent->signals, &signal, sizeof(signal)) != sizeof(signal))
		return;
	if (signal.ssi_signo == SIGCHLD) {
		reap(parent);
		return;
	}
	kill(parent->current.pid, (int)signal.ssi_signo);
	/* The others end the daemon, so no successor may take its place. */
	if (signal.ssi_signo != SIGCONT)
		kill_successor(parent);
}

static _Noreturn void supervise(struct parent *parent)
{
	for (;;) {
		struct pollfd waiters[] = {{parent->signals, POLLIN, 0},
					   {parent->current.link, POLLIN, 0}};
		uint64_t left = time_since(clock_now(), parent->kill_predecessor_at);

		if (!left) {
			kill(parent->predecessor, SIGKILL);
			parent->kill_predecessor_at = NEVER;
		}
		poll(waiters, ARRAY_SIZE(waiters),
		     parent->kill_predecessor_at == NEVER ? -1 : (int)(left / MILLISECOND + 1));
		if (waiters[0].revents)
			take_signal(parent);
		else if (waiters[1].revents)
			serve_request(parent);
	}
}

/* A signalfd reports even an ignored signal, so one such as SIGHUP under nohup is left out. */
static int catch_signals(struct parent *parent)
{
	static const int unless_ignored[] = {SIGHUP, SIGQUIT, SIGABRT};
	struct sigaction action;
	sigset_t caught;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&caught);
	sigaddset(&caught, SIGCHLD);
	sigaddset(&caught, SIGCONT);
	sigaddset(&caught, SIGTERM);
	sigaddset(&caught, SIGINT);
	for (size_t i = 0; i < ARRAY_SIZE(unless_ignored); i++)
		if (sigaction(unless_ignored[i], NULL, &action) == 0 &&
		    action.sa_handler != SIG_IGN)
			sigaddset(&caught, unless_ignored[i]);
	sigprocmask(SIG_BLOCK, &caught, &parent->first_mask);
	parent->signals = signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC);
	return parent->signals;
}

int parent_start(struct error *error)
{
	struct parent parent = {.successor.link = -1, .kill_predecessor_at = NEVER};
	pid_t self = getpid();
	int link[2];

	errno = ENOMEM;
	if (!arguments || catch_signals(&parent) < 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0 ||
	    (parent.current.pid = fork()) < 0)
		return error_set(error, -errno,
				 "cannot start the daemon's process: %m; check `ulimit -u`, "
				 "`ulimit -n` and the free memory");
	if (parent.current.pid == 0) {
		die_with(self);
		close(parent.signals);
		close(link[0]);
		/* The signals that stop the daemon stay blocked, so that an early one waits. */
		sigaddset(&parent.first_mask, SIGTERM);
		sigaddset(&parent.first_mask, SIGINT);
		sigprocmask(SIG_SETMASK, &parent.first_mask, NULL);
		return link[1];
	}
	close(link[1]);
	parent.current.link = link[0];
	parent.permit = permit_create();
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	supervise(&parent);
}
