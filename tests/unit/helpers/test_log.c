/* SPDX-License-Identifier: BSD-3-Clause */
/* The log, with standard error on a pipe that the test reads. */
#include "nvme/support/log.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <pty.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static int pipe_ends[2], real_stderr;

static int capture(void **state)
{
	(void)state;
	real_stderr = dup(STDERR_FILENO);
	log_set_level(LOG_LEVEL_INFO);
	log_set_serving(false);
	unsetenv("JOURNAL_STREAM");
	return pipe(pipe_ends) < 0 || fcntl(pipe_ends[0], F_SETFL, O_NONBLOCK) < 0 ||
	       dup2(pipe_ends[1], STDERR_FILENO) < 0;
}

static int release(void **state)
{
	(void)state;
	log_flush();
	dup2(real_stderr, STDERR_FILENO);
	close(real_stderr);
	close(pipe_ends[0]);
	close(pipe_ends[1]);
	return 0;
}

static void await_output(int fd)
{
	assert_int_equal(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 30000), 1);
}

/* What has been logged since the last call. */
static const char *output(void)
{
	static char text[2 * MIB];

	log_flush();

	ssize_t length = read(pipe_ends[0], text, sizeof(text) - 1);

	text[MAX(length, 0)] = '\0';
	return text;
}

static unsigned count_lines(const char *text)
{
	unsigned lines = 0;

	for (; *text; text++)
		lines += *text == '\n';
	return lines;
}

/* The number after `word`, or 0. */
static unsigned number_after(const char *text, const char *word)
{
	const char *found = strstr(text, word);

	return found ? strtoul(found + strlen(word), NULL, 10) : 0;
}

static void levels_filter_and_text_cannot_forge_a_line(void **state)
{
	(void)state;
	log_set_level(LOG_LEVEL_WARNING);
	log_info("hidden");
	log_warning("host %s", "a\n<0>b\x1b\xff");
	assert_string_equal(output(), "test_log: warning: host a\\x0a<0>b\\x1b\\xff\n");
	log_set_serving(true);
	log_error("late");
	assert_int_equal(fnmatch("2*-*-*T??:??:??.???Z test_log: error: late\n", output(), 0), 0);
}

static void only_the_journals_own_stream_gets_priorities(void **state)
{
	(void)state;
	struct stat status;
	char stream[48];

	setenv("JOURNAL_STREAM", "1:1", 1);
	log_info("plain");
	assert_string_equal(output(), "test_log: plain\n");

	assert_int_equal(fstat(STDERR_FILENO, &status), 0);
	snprintf(stream, sizeof(stream), "%ju:%ju", (uintmax_t)status.st_dev,
		 (uintmax_t)status.st_ino);
	setenv("JOURNAL_STREAM", stream, 1);
	log_set_serving(true);
	log_error("one");
	log_warning("two");
	log_info("three");
	assert_string_equal(output(), "<3>one\n<4>two\n<6>three\n");
}

static void warn_of(const char *cause)
{
	log_warning_by_cause(cause, "%s", cause);
}

static void a_flood_is_muted_and_counted_and_mutes_nothing_else(void **state)
{
	(void)state;
	const unsigned flood = 500;

	for (unsigned i = 0; i < flood; i++)
		warn_of("flood");

	unsigned printed = count_lines(output());

	assert_in_range(printed, 1, flood / 5);
	warn_of("cause");
	log_warning("site");
	assert_string_equal(output(), "test_log: warning: cause\ntest_log: warning: site\n");

	log_report_muted(true);

	const char *report = output();

	assert_non_null(strstr(report, " more like: flood\n"));
	assert_int_equal(number_after(report, "muted "), flood - printed);
	log_report_muted(true);
	assert_string_equal(output(), "");
}

/* The reader gets whole lines, and then the number of those that it missed. */
static void stall_and_resume(int reader, int writer)
{
	static char text[4 * MIB];
	const unsigned lines = 3000;
	size_t length = 0;

	dup2(writer, STDERR_FILENO);
	log_set_level(LOG_LEVEL_DEBUG);
	log_set_serving(true);
	for (unsigned i = 0; i < lines; i++)
		log_debug("%01000u", i);

	unsigned dropped = 0, printed = 0;

	for (const char *line = text; printed + dropped < lines;) {
		log_report_muted(false);
		await_output(reader);

		ssize_t count = read(reader, text + length, sizeof(text) - 1 - length);

		assert_true(count > 0);
		length += count;
		text[length] = '\0';
		for (char *end; (end = strchr(line, '\n')); line = end + 1) {
			*end = '\0';
			dropped += number_after(line, "dropped ");
			printed += strstr(line, "debug: ") && end - line > 1000;
		}
	}
	assert_in_range(printed, 1, lines - 1);
	assert_int_equal(printed + dropped, lines);
	log_flush();
}

static void a_pipe_that_is_not_read_holds_up_nobody(void **state)
{
	(void)state;
	stall_and_resume(pipe_ends[0], pipe_ends[1]);
}

static void a_socket_that_is_not_read_holds_up_nobody(void **state)
{
	int ends[2];

	(void)state;
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	stall_and_resume(ends[0], ends[1]);
	close(ends[0]);
	close(ends[1]);
}

static void a_terminal_that_is_not_read_holds_up_nobody(void **state)
{
	int master, terminal;

	(void)state;
	assert_int_equal(openpty(&master, &terminal, NULL, NULL, NULL), 0);
	stall_and_resume(master, terminal);
	close(master);
	close(terminal);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, capture, release)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(levels_filter_and_text_cannot_forge_a_line),
		TEST(only_the_journals_own_stream_gets_priorities),
		TEST(a_flood_is_muted_and_counted_and_mutes_nothing_else),
		TEST(a_pipe_that_is_not_read_holds_up_nobody),
		TEST(a_socket_that_is_not_read_holds_up_nobody),
		TEST(a_terminal_that_is_not_read_holds_up_nobody),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
