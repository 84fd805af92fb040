/* The audit's checks. They follow the scan, and read only single values. */
#pragma once

#include "cli/audit/checks/finding.h"

/* values.c: what the scan counted in one tensor. */
void qs_audit_values(struct qs_audit *audit, const struct qs_tensor *tensor);

/* modules.c: each module against its description and its kin in other layers. */
void qs_audit_modules(struct qs_audit *audit);

/* attention.c: the KV scales of all layers. */
void qs_audit_attention(struct qs_audit *audit);

/* fusions.c: modules that an engine loads into one. */
void qs_audit_fusions(struct qs_audit *audit);

/* experts.c: the experts of each layer against one another. */
void qs_audit_experts(struct qs_audit *audit);

/* Reports the first of the modules whose method is not the most common one among them. `whole` is
 * what an engine makes of them. Returns whether there was one. */
bool qs_audit_methods(struct qs_audit *audit, struct qs_module *const *modules, size_t count,
                      const char *whole);

/* The QS_HAS bits that modules named like this one have, and adding to them. */
unsigned qs_slots_of_kin(const struct qs_audit *audit, const char *name);
void qs_add_to_kin(struct qs_audit *audit, const char *name, unsigned slots);

#define QS_RECALIBRATE "calibrate with data that reaches every expert, or on all experts at once."
