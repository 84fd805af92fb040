/* A command outranks QUANTSAN_ARM, which outranks what the shim has noticed. */
#include "state/arming.h"

#include <stdatomic.h>

#include "options.h"
#include "process.h"

enum command { NO_COMMAND, ARM, DISARM };

static atomic_bool has_engine, was_armed;
static _Atomic enum command command;
static uint32_t resets;
static struct qs_mailbox *mailboxes[QS_MAX_MAILBOXES];
static atomic_int mailbox_count;

static enum qs_arming arming(void)
{
    if (command != NO_COMMAND)
        return command == ARM ? QS_ARMED : QS_DISARMED;
    if (qs_options.arm == QS_ARM_MANUAL)
        return QS_DISARMED;
    return qs_options.arm == QS_ARM_AUTO && has_engine ? QS_ARMED_BY_WRITE : QS_ARMED;
}

static void mirror(struct qs_mailbox *new_mailbox, uint32_t more_resets)
{
    pthread_mutex_lock(&qs_tables_lock);
    resets += more_resets;
    if (new_mailbox) {
        mailboxes[mailbox_count] = new_mailbox;
        mailbox_count++;
    }
    for (int i = 0; i < mailbox_count; i++) {
        QS_SHARED(mailboxes[i]->arming) = arming();
        QS_SHARED(mailboxes[i]->resets) = resets;
    }
    pthread_mutex_unlock(&qs_tables_lock);
}

void qs_arming_attach(struct qs_mailbox *mailbox)
{
    mirror(mailbox, 0);
}

void qs_arming_notice_engine(void)
{
    has_engine = true;
    mirror(NULL, 0);
}

void qs_arm(void)
{
    command = ARM;
    mirror(NULL, 0);
}

void qs_disarm(void)
{
    was_armed = qs_ever_armed();
    command = DISARM;
    mirror(NULL, 0);
}

void qs_reset(void)
{
    mirror(NULL, 1);
}

bool qs_armed(void)
{
    bool served = false;
    for (int i = 0; i < mailbox_count; i++)
        served |= QS_SHARED(mailboxes[i]->served);
    return arming() == QS_ARMED || (arming() == QS_ARMED_BY_WRITE && served);
}

bool qs_ever_armed(void)
{
    return was_armed || qs_armed();
}

void qs_arming_forget(void)
{
    mailbox_count = 0;
    was_armed = false;
}
