/* Runs the agent's work that may block on spare threads, under one lock with its loop. */
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#include "guest/boot/boot.h"

enum { STACK_SIZE = 256 * 1024, MAX_IDLE = 4 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t work; /* counts the tasks in `waiting`, except for the `unannounced` ones */
static abx__list waiting;
static int unannounced;
static int idle; /* threads without a task, less the tasks that wait */

bool guest_start_thread(void *(*run)(void *)) {
  pthread_t thread;
  pthread_attr_t attributes;
  sigset_t all, before;
  sigfillset(&all);
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_SIZE);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  bool started = pthread_create(&thread, &attributes, run, NULL) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
  return started;
}

void guest_lock(void) { pthread_mutex_lock(&lock); }

/* A thread that was woken any earlier would only wait for the lock. */
void guest_unlock(void) {
  guest_send_now();
  int count = unannounced;
  unannounced = 0;
  pthread_mutex_unlock(&lock);
  while (count-- > 0) sem_post(&work);
}

static void *run_tasks(void *unused) {
  for (bool stays = true; stays;) {
    if (sem_wait(&work) < 0) continue;
    guest_lock();
    guest_task *task = ABX__OWNER(abx__list_pop(&waiting), guest_task, node);
    task->run(task->user);
    task->running = false;
    task->done(task->user);
    stays = idle < MAX_IDLE;
    idle += stays;
    guest_unlock();
  }
  return unused;
}

/* Without the memory for another thread, the task waits for one to come free. */
void guest_task_start(guest_task *task) {
  task->running = true;
  abx__list_append(&waiting, &task->node);
  unannounced++;
  if (--idle < 0 && guest_start_thread(run_tasks)) idle++;
}

static void prepare_threads(void) {
  mallopt(M_ARENA_MAX, 1); /* only the lock's holder allocates */
  sem_init(&work, 0, 0);
  if (!guest_start_thread(run_tasks)) guest_die("cannot start a thread");
  idle = 1;
}

GUEST_EARLY(threads, .run = prepare_threads);
