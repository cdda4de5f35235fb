/* SPDX-License-Identifier: BSD-3-Clause */
/* The daemon's state for people, on standard output, made from what its methods return. */
#pragma once

#include "daemon/config/config.h"

struct report {
	json_object *status, *subsystems, *bdevs;
};

/* Makes a call without parameters. The caller releases `*result`. */
typedef int report_call_t(void *context, const char *method, json_object **result,
			  struct error *error);

/* Whether it succeeds or not, report_release() must follow. */
int report_fetch(struct report *report, report_call_t *call, void *context, struct error *error);
void report_release(struct report *report);

/* The process, the path, the interfaces, and each subsystem with its namespaces. */
void report_print_configuration(const struct report *report);
void report_print_flows(const struct report *report);

/* Prints only the subsystems. `report->status` may be NULL. */
void report_print_subsystems(const struct report *report);

/* A table of the `stores` in a reply, and why each that is not open is not. */
void report_print_stores(json_object *stores, const char *indent);

/* A table of the `mirrors` in a reply, with a row for each member, and what is wrong with them. */
void report_print_mirrors(json_object *mirrors, const char *indent);

void report_print_config_file(const struct config *config);
void report_print_notes(const struct config *config);

/* The commands for Linux hosts. A subsystem that has hosts with and without TLS keys gets both. */
void report_print_how_to_connect(struct server *server);
