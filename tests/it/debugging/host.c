// Does on the CPU what a debugger must follow, and exits with 0 if none of it was disturbed.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

int total;
volatile int caught;

void catch_signal(int signal) { caught = signal; }

int add(int amount) {
  __atomic_add_fetch(&total, amount, __ATOMIC_RELAXED);
  return amount;
}

void *work(void *unused) {
  for (int round = 0; round < 5; round++) add(1);
  return unused;
}

int main(void) {
  int root = 7, child;
  signal(SIGUSR1, catch_signal);
  pthread_t workers[3];
  for (int i = 0; i < 3; i++) pthread_create(workers + i, 0, work, 0);
  for (int i = 0; i < 3; i++) pthread_join(workers[i], 0);
  if (!fork()) _exit(add(3));
  wait(&child);
  double (*cube_root)(double) = dlsym(dlopen("libm.so.6", RTLD_NOW), "cbrt");
  root = cube_root(8);
  raise(SIGUSR1);
  return !(total == 15 && caught == SIGUSR1 && WEXITSTATUS(child) == 3 && root == 2);
}
