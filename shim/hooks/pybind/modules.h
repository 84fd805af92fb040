/* Sees Python import an extension module, through the dlsym hook. */
#pragma once

#define QS_MODULE_INIT_PREFIX "PyInit_"

/* As dlsym, for a name with that prefix. If a rule names the module, the function that it returns
 * also wraps the module's functions. */
void *qs_look_up_module_init(void *handle, const char *name);
