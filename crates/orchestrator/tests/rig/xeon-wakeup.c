// Makes pcm-iio wait for its CPU after each sleep, by RIG_WAKEUP_DELAY_MS. Real load does that too, but
// by how much depends on the machine's scheduler.
#include <errno.h>
#include <sched.h>
#include <time.h>

#include "device.h"

int nanosleep(const struct timespec *wanted, struct timespec *remaining) {
    // A real-time process takes its CPU at once.
    long delay_ms = sched_getscheduler(0) == SCHED_FIFO ? 0 : setting("RIG_WAKEUP_DELAY_MS");
    long nanoseconds = wanted->tv_nsec + delay_ms * 1000000;
    struct timespec longer = {wanted->tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    errno = clock_nanosleep(CLOCK_MONOTONIC, 0, &longer, remaining);
    return errno ? -1 : 0;
}
