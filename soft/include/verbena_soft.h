#pragma once

/* Lets a test change the soft device's behaviour at a moment of its choosing, in its own process. A
 * program links the system's libibverbs, which lacks this function, so find it at run time:
 *
 *   void *found = dlsym(RTLD_DEFAULT, "verbena_soft_control");
 *   ((verbena_soft_control_fn *)found)("fault", "drop-link");
 *
 * | command   | argument                                                                       |
 * | --------- | ------------------------------------------------------------------------------ |
 * | fault     | what `verbena run --fault` takes; calls and times count from now               |
 * | clear     | a fault's name; fail, for every fail=VERB:N; or gid                            |
 * | devices   | what `verbena run --devices` takes                                             |
 * | nic       | what `verbena run --nic` takes; it replaces every limit                        |
 * | limit     | what `verbena run --limit` takes                                               |
 * | profile   | what `verbena run --profile` takes                                             |
 * | partition | what `verbena run --partition` takes                                           |
 * | chaos     | a seed, or off                                                                 |
 * | gid       | what `verbena run --gid` takes; raises IBV_EVENT_GID_CHANGE                    |
 * | count     | made or destroyed, for this process's verbs objects so far; or pinned-pages    |
 *
 * Set devices, nic, limit, profile and partition while the device is not open; pinned_bytes may change at any
 * time.
 *
 * A test that makes a mistake on purpose brackets it with "expect" and "unexpect". Their argument is the kind
 * of report that `verbena run --check` is to keep to itself meanwhile, such as wrong-key. They nest.
 *
 * Returns 0; for "count" the count, for "clear fail" the number of faults that had not struck, and for
 * "unexpect" that of the reports that were silenced. On a wrong command it says why on standard error and
 * returns -1.
 */
/* NOLINTNEXTLINE(modernize-use-using): C programs include this. */
typedef int verbena_soft_control_fn(char const *command, char const *argument);

/* A memfd of this name stands for a GPU's memory. The device registers a shared mapping of it that has no
 * access (PROT_NONE), as it would peer memory, and takes its descriptor for a dma-buf. */
#define VERBENA_SOFT_DEVICE_MEMORY "verbena-device-memory"
