// Drives /dev/kfd with no runtime, rightly and wrongly. The argument names a scene.
#include <errno.h>
#include <fcntl.h>
#include <linux/kfd_ioctl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(fact) ((fact) ? (void)0 : (printf("line %d: %s\n", __LINE__, #fact), exit(9)))
#define FAILS(call, error) EXPECT((call) == -1 && errno == (error))
#define WIDE(pointer) (uint32_t)(uintptr_t)(pointer), (uint32_t)((uintptr_t)(pointer) >> 32)
#define PM4(opcode, words) (3u << 30 | ((words) - 1) << 16 | (opcode) << 8)
#define SUBMIT(unit, ...) submit((uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}), unit)

static int kfd;
static uint32_t gpu_id;
static volatile struct {
  uint32_t ring[256];
  uint64_t read, write;
  uint32_t data[64], buffer[16];
} *page;

static struct kfd_ioctl_alloc_memory_of_gpu_args allocation(void *at) {
  return (struct kfd_ioctl_alloc_memory_of_gpu_args){
      .va_addr = (uintptr_t)at, .size = 4096, .gpu_id = gpu_id,
      .flags = KFD_IOC_ALLOC_MEM_FLAGS_GTT | KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE};
}

static void create_queue(uint32_t type) {
  void *at = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct kfd_ioctl_alloc_memory_of_gpu_args memory = allocation(at);
  EXPECT(!ioctl(kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &memory));
  struct kfd_ioctl_map_memory_to_gpu_args map = {memory.handle, (uintptr_t)&gpu_id, 1};
  EXPECT(!ioctl(kfd, AMDKFD_IOC_MAP_MEMORY_TO_GPU, &map));
  page = mmap(at, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, kfd, memory.mmap_offset);
  struct kfd_ioctl_create_queue_args queue = {
      (uintptr_t)page->ring, (uintptr_t)&page->write, (uintptr_t)&page->read,
      .ring_size = sizeof page->ring, .gpu_id = gpu_id, .queue_type = type, .queue_percentage = 100};
  EXPECT(!ioctl(kfd, AMDKFD_IOC_CREATE_QUEUE, &queue));
}

// The write pointer counts `unit` bytes.
static void submit(uint32_t *words, size_t bytes, size_t unit) {
  for (size_t i = 0; i < bytes / 4; i++) page->ring[(page->write * unit / 4 + i) % 256] = words[i];
  page->write += bytes / unit;
}

static uint32_t create_event(uint32_t type) {
  struct kfd_ioctl_create_event_args event = {.event_type = type, .auto_reset = 1};
  EXPECT(!ioctl(kfd, AMDKFD_IOC_CREATE_EVENT, &event));
  return event.event_id;
}

static struct kfd_event_data event_data;

// The wait's result, or -1.
static int wait_for(uint32_t event, uint32_t milliseconds) {
  event_data = (struct kfd_event_data){.event_id = event};
  struct kfd_ioctl_wait_events_args wait = {(uintptr_t)&event_data, 1, .timeout = milliseconds};
  return ioctl(kfd, AMDKFD_IOC_WAIT_EVENTS, &wait) ?: (int)wait.wait_result;
}

static void pm4(void) {
  uint32_t done = create_event(KFD_IOC_EVENT_SIGNAL);
  create_queue(KFD_IOC_QUEUE_TYPE_COMPUTE);
  memcpy((void *)page->buffer, (uint32_t[]){PM4(0x37, 5), 5 << 8, WIDE(&page->data[1]), 11, 12}, 24);
  SUBMIT(4, PM4(0x3c, 6), 0x13, WIDE(page->data), 7, 0xf, 4,  // Until data[0] & 0xf is 7.
         PM4(0x3f, 3), WIDE(page->buffer), 6,
         PM4(0x49, 7), 0, 1 << 29 | 2 << 24, WIDE(&page->data[3]), 13, 0, done);
  EXPECT(wait_for(done, 50) == KFD_IOC_WAIT_RESULT_TIMEOUT && page->data[1] == 0);
  page->data[0] = 0x17;
  EXPECT(wait_for(done, -1) == KFD_IOC_WAIT_RESULT_COMPLETE);
  EXPECT(page->data[1] == 11 && page->data[2] == 12 && page->data[3] == 13);
  EXPECT(wait_for(done, 0) == KFD_IOC_WAIT_RESULT_TIMEOUT);
}

// Often enough for packets to straddle the ring's end.
static void sdma(void) {
  uint32_t done = create_event(KFD_IOC_EVENT_SIGNAL);
  create_queue(KFD_IOC_QUEUE_TYPE_SDMA);
  for (uint32_t round = 1; round < 40; round++) {
    SUBMIT(1, 11 | 2u << 30, WIDE(page->data), round, 8, 1, 11, 0, WIDE(page->data), WIDE(&page->data[8]), 6, done);
    EXPECT(wait_for(done, -1) == KFD_IOC_WAIT_RESULT_COMPLETE);
    EXPECT(page->data[10] == round && page->data[3] == 0 && page->data[11] == 0);
  }
}

// Memory of the process that it has not mapped to the GPU is out of the GPU's reach.
static void wild_copy(void) {
  uint32_t fault = create_event(KFD_IOC_EVENT_MEMORY), private = 5;
  create_queue(KFD_IOC_QUEUE_TYPE_SDMA);
  SUBMIT(1, 1, 3, 0, WIDE(page->data), WIDE(&private));
  EXPECT(wait_for(fault, -1) == KFD_IOC_WAIT_RESULT_COMPLETE && private == 5);
  EXPECT(event_data.memory_exception_data.va == ((uintptr_t)&private & ~0xfffull));
}

static void unknown_packet(void) {
  create_queue(KFD_IOC_QUEUE_TYPE_COMPUTE);
  SUBMIT(4, PM4(0x2d, 2), 3, 2);  // A draw.
  pause();
}

static void bad_calls(void) {
  struct kfd_ioctl_get_version_args version;
  struct kfd_ioctl_alloc_memory_of_gpu_args memory = allocation((void *)0x100000);
  FAILS(ioctl(kfd, AMDKFD_IOC_GET_VERSION, 8), EFAULT);
  FAILS(ioctl(open("/dev/null", O_RDWR), AMDKFD_IOC_GET_VERSION, &version), ENOTTY);
  FAILS(ioctl(kfd, _IOR('K', 0x7e, int), &version), ENOTTY);
  FAILS(ftruncate(kfd, 0), EPERM);
  memory.size = -1;
  FAILS(ioctl(kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &memory), ENOMEM);
  memory = allocation((void *)-4096);
  FAILS(ioctl(kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &memory), EINVAL);
  memory = allocation((void *)0x100000);
  memory.flags = KFD_IOC_ALLOC_MEM_FLAGS_USERPTR, memory.mmap_offset = 4096;
  FAILS(ioctl(kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &memory), EFAULT);
  FAILS(wait_for(77, 0), EINVAL);
  FAILS(open("/sys/class/kfd/kfd/topology/generation_id", O_WRONLY), EACCES);
  int status;
  if (fork() == 0) _exit(ioctl(kfd, AMDKFD_IOC_GET_VERSION, &version) != -1);
  EXPECT(wait(&status) > 0 && status == 0);
}

// Each ioctl with arguments of seeded noise, among which are addresses, ids and handles that exist.
static void noise(void) {
  create_queue(KFD_IOC_QUEUE_TYPE_SDMA);
  uint64_t values[] = {0, 1, 4096, -1, 1ull << 40, 1ull << 47, gpu_id, (uint64_t)gpu_id << 32, 1ull << 32, 1ull << 63};
  for (int round = 0; round < 4000; round++) {
    uint64_t argument[12];
    for (int i = 0; i < 12; i++) argument[i] = values[rand() % 10] | values[rand() % 10];
    int number = rand() % 0x50;
    if (number != _IOC_NR(AMDKFD_IOC_WAIT_EVENTS) && (number < 0x17 || number > 0x19))
      ioctl(kfd, _IOC(3, number < 0x28 ? 'K' : 'd', number, rand() % 2 ? 96 : rand() % 96), argument);
  }
}

static void on_alarm(int signal) {}

static void interrupted(void) {
  uint32_t never = create_event(KFD_IOC_EVENT_SIGNAL);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, 0);
  ualarm(50000, 50000);
  FAILS(wait_for(never, -1), EINTR);
  ualarm(0, 0);
}

static void paths(void) {
  struct stat file;
  EXPECT(!chdir("/dev") && !stat("./dri/../kfd", &file) && S_ISCHR(file.st_mode));
  int node = openat(open("dri", O_RDONLY | O_DIRECTORY), "renderD128", O_RDWR);
  struct kfd_ioctl_acquire_vm_args acquire = {node, gpu_id};
  EXPECT(!ioctl(kfd, AMDKFD_IOC_ACQUIRE_VM, &acquire));
  FAILS(access("/dev/dri/renderD129", F_OK), ENOENT);
}

int main(int count, char **arguments) {
  kfd = open("/dev/kfd", O_RDWR);
  EXPECT(fscanf(fopen("/sys/class/kfd/kfd/topology/nodes/1/gpu_id", "r"), "%u", &gpu_id) == 1);
#define SCENE(name) !strcmp(arguments[1], #name) ? name()
  SCENE(pm4) : SCENE(sdma) : SCENE(wild_copy) : SCENE(unknown_packet) : SCENE(bad_calls) : SCENE(noise)
      : SCENE(interrupted) : SCENE(paths) : abort();
  puts("ok");
}
