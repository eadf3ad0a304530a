// Does to its tracer what a ROCm program does, and exits with 42 if none of that went wrong.
// It writes three addresses to the file argv[1], and waits for the tracer to set `go`.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int go, signals, side_effect;

__attribute__((noinline)) static void r_brk(void) { side_effect ^= 1; }

static void count(int signal) { signals += signal != 0; }

static void *load(void *unused) {
  r_brk();
  return unused;
}

static void *idle(void *unused) {
  while (!go) usleep(1000);
  return unused;
}

int main(int argc, char **argv) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  pthread_t early, late;
  pthread_create(&early, NULL, idle, NULL);
  char *page = mmap(NULL, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  FILE *file = fopen(argv[argc - 1], "w");
  void *addresses[] = {r_brk, (void *)&go, page};
  fwrite(addresses, sizeof addresses, 1, file);
  munmap(page + 4096, 4096);
  fclose(file);
  pthread_join(early, NULL);

  r_brk();
  int raised[] = {SIGUSR1, SIGTRAP, SIGRTMIN + 1};
  for (int i = 0; i < 3; i++) {
    signal(raised[i], count);
    raise(raised[i]);
    signal(raised[i], SIG_DFL);
  }
  pthread_create(&late, NULL, load, NULL);
  pthread_join(late, NULL);

  int status;
  if (fork() == 0) {
    r_brk();
    _exit(0);
  }
  wait(&status);
  return signals == 3 && status == 0 ? 42 : 1;
}
