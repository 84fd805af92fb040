/* A mailbox record as text and as JSON. */
#pragma once

#include "mailbox.h"
#include "report/line.h"

void qs_finding_text(const struct qs_record *record, struct qs_line *line);
void qs_finding_json(const struct qs_record *record, struct qs_line *line);
