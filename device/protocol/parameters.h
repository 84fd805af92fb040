/* The model's parameters that only unchecked kernels read, such as a norm's weight or an embedding.
 * The host lists them in the mailbox, so that graphs which are already captured learn of them. */
#pragma once

#include "device/format/region.h"

enum {
    QS_MAX_PARAMETERS = 8192,
    QS_SITES_WITH_PARAMETERS = 16384,
    QS_NEARBY_PARAMETERS = 8,
};

/* Contiguous, and aligned to a chunk. */
struct qs_parameter_tensor {
    const uint8_t *base;
    const char *name; /* a host address, valid for the life of the process */
    struct qs_codes codes;
    uint32_t elements;
    uint32_t columns; /* 0 in a vector */
    uint32_t site;    /* which its findings are given */
    uint8_t format;   /* enum qs_format */
};

/* Numbers of parameters, the last to be read first. An unused place holds 0. */
struct qs_nearby_parameters {
    uint16_t before[QS_NEARBY_PARAMETERS]; /* the site */
    /* For a site with a weight: up to the next weight. The host does not see what a replay has run
     * before an eager op, such as the final norm before the head. */
    uint16_t after[QS_NEARBY_PARAMETERS];
};

struct qs_parameter_table {
    uint32_t count; /* parameters are numbered from 1 */
    struct qs_parameter_tensor tensors[QS_MAX_PARAMETERS];
    struct qs_nearby_parameters of_site[QS_SITES_WITH_PARAMETERS];
};
