/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/steerctl/terminal.h"

#include "nvme/support/clock.h"
#include "nvme/support/utf8.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* The alternate screen, with no cursor. Wrapping is off because of double-width characters. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"
#define START_ROW "\033[%u;1H\033[K"

static void enter_screen(struct terminal *terminal)
{
	terminal->has_keys = tcgetattr(STDIN_FILENO, &terminal->saved_modes) == 0;
	if (terminal->has_keys) {
		struct termios modes = terminal->saved_modes;

		modes.c_lflag &= ~(ICANON | ECHO);
		modes.c_cc[VMIN] = 1;
		modes.c_cc[VTIME] = 0;
		tcsetattr(STDIN_FILENO, TCSANOW, &modes);
	}
	fputs(ENTER_SCREEN, stdout);
	fflush(stdout);
}

static void leave_screen(const struct terminal *terminal)
{
	fputs(LEAVE_SCREEN, stdout);
	fflush(stdout);
	if (terminal->has_keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &terminal->saved_modes);
}

int terminal_open(struct terminal *terminal, struct error *error)
{
	static const int awaited[] = {SIGHUP,  SIGINT,	SIGQUIT, SIGTERM, SIGUSR1,
				      SIGUSR2, SIGALRM, SIGTSTP, SIGWINCH};
	static char frame[64 * KIB];
	sigset_t mask;

	sigemptyset(&mask);
	for (size_t i = 0; i < ARRAY_SIZE(awaited); i++)
		sigaddset(&mask, awaited[i]);
	terminal->signals = signalfd(-1, &mask, SFD_CLOEXEC);
	if (terminal->signals < 0)
		return error_set(error, -errno, "cannot watch for signals: %s", strerror(errno));
	sigprocmask(SIG_BLOCK, &mask, &terminal->saved_mask);
	setvbuf(stdout, frame, _IOFBF, sizeof(frame)); /* a frame in one write does not flicker */
	enter_screen(terminal);
	return 0;
}

void terminal_close(struct terminal *terminal)
{
	leave_screen(terminal);
	close(terminal->signals);
	sigprocmask(SIG_SETMASK, &terminal->saved_mask, NULL);
}

/* Shows the first line of `text`, and returns the rest. */
static const char *show_line(const char *text, unsigned row, unsigned width)
{
	size_t length = 0;

	while (width--)
		length += utf8_printable_length(text + length);
	printf(START_ROW "%.*s", row, (int)length, text);
	text = strchrnul(text, '\n');
	return *text ? text + 1 : text;
}

static struct winsize window_size(void)
{
	struct winsize size;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || !size.ws_row || !size.ws_col)
		size = (struct winsize){.ws_row = 24, .ws_col = 80};
	return size;
}

unsigned terminal_width(void)
{
	return window_size().ws_col;
}

void terminal_show(const char *text, const char *footer)
{
	const struct winsize size = window_size();

	for (unsigned row = 1; row < size.ws_row; row++)
		text = show_line(text, row, size.ws_col);

	char last[128];
	unsigned hidden = 0;

	for (; *text; text++)
		hidden += *text == '\n';
	if (hidden) {
		snprintf(last, sizeof(last), "%s; %u more line%s", footer, hidden,
			 hidden == 1 ? "" : "s");
		footer = last;
	}
	show_line(footer, size.ws_row, size.ws_col);
	fflush(stdout);
}

/* Restores the terminal and lets the signal act. Returns if the process survives or resumes. */
static void deliver_signal(struct terminal *terminal)
{
	struct signalfd_siginfo signal;
	sigset_t mask;

	if (read(terminal->signals, &signal, sizeof(signal)) != sizeof(signal) ||
	    signal.ssi_signo == SIGWINCH)
		return;
	leave_screen(terminal);
	raise((int)signal.ssi_signo);
	sigprocmask(SIG_SETMASK, &terminal->saved_mask, &mask);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	enter_screen(terminal);
}

static bool keys_say_quit(void)
{
	char keys[64];
	ssize_t count = read(STDIN_FILENO, keys, sizeof(keys));

	return count <= 0 || memchr(keys, 'q', count) || memchr(keys, 'Q', count);
}

enum terminal_event terminal_wait(struct terminal *terminal, uint64_t deadline)
{
	uint64_t now = clock_now();

	do {
		struct pollfd sources[] = {
			{.fd = terminal->signals, .events = POLLIN},
			{.fd = terminal->has_keys ? STDIN_FILENO : -1, .events = POLLIN},
			{.fd = STDOUT_FILENO}, /* for a hang-up */
		};
		uint64_t left = deadline > now ? deadline - now : 0;

		poll(sources, ARRAY_SIZE(sources), (int)((left + MILLISECOND - 1) / MILLISECOND));
		if (sources[0].revents) {
			deliver_signal(terminal);
			return TERMINAL_REDRAW;
		}
		if (sources[2].revents || (sources[1].revents && keys_say_quit()))
			return TERMINAL_QUIT;
		now = clock_now();
	} while (now < deadline);
	return TERMINAL_TIMEOUT;
}
