/* SPDX-License-Identifier: BSD-3-Clause */
/* A host's end of an NVMe/TCP connection, on a socket pair. It checks every PDU that it reads. */
#pragma once

#include "nvme/tcp/pdu.h"
#include "tests/fuzz/support/draw.h"

#define WIRE_MAX_COMMANDS 256

struct wire_command {
	bool is_open, may_stay_open;
	uint32_t length, received;
	uint8_t byte;		 /* with which it answers an R2T */
	struct pdu_transfer r2t; /* what is left of one */
};

struct wire {
	int fd; /* -1 once either side has closed */
	struct pdu_format format;
	bool is_garbled; /* so its answers need not match its commands */
	uint16_t command_count;
	uint16_t cntlid;
	struct wire_command commands[WIRE_MAX_COMMANDS + 1]; /* by CID */
	size_t sent, last_pdu, written, read;
	uint8_t output[4 * MIB], input[2 * FAKE_MAX_IO_SIZE];
};

/* Takes the socket, and writes an ICReq. Nothing that is written leaves before wire_send(). */
void wire_open(struct wire *wire, int fd, struct pdu_format format);
void wire_close(struct wire *wire);

/* Whether there is room for one more command, of any size. */
bool wire_has_room(const struct wire *wire);
void wire_write_command(struct wire *wire, const struct drawn *command, uint32_t capsule_length);

/* Up to `limit` bytes for some R2T, if there is one. */
bool wire_write_data(struct wire *wire, uint32_t limit);

/* Changes the last PDU, or adds bytes that are none. */
void wire_garble(struct wire *wire);

/* These return whether any bytes moved. */
bool wire_send(struct wire *wire, size_t limit);
bool wire_receive(struct wire *wire);

bool wire_is_owed_an_answer(const struct wire *wire);
