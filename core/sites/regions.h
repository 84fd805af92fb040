/* The labels that a program gives to stretches of its calls, through quantsan.h. */
#pragma once

/* A label inside another is joined to it by a dot. */
void qs_region_enter(const char *label);
void qs_region_leave(void);

/* This thread's current label, or null. Equal labels are one pointer, valid for the life of the
 * process. */
const char *qs_region_label(void);
