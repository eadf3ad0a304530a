// The argument names a scene. One that ends well prints "ok" last.
#include <hip/hip_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#define EXPECT(fact) ((fact) ? void() : (printf("line %d: %s\n", __LINE__, #fact), exit(9)))
#define OK(call) EXPECT((call) == hipSuccess)

using Words = std::vector<unsigned>;

static unsigned *upload(const Words &words) {
  unsigned *device;
  OK(hipMalloc(&device, 4 * words.size()));
  OK(hipMemcpy(device, words.data(), 4 * words.size(), hipMemcpyHostToDevice));
  return device;
}

static Words download(const unsigned *device, size_t count) {
  Words words(count);
  OK(hipMemcpy(words.data(), device, 4 * count, hipMemcpyDeviceToHost));
  return words;
}

static Words ramp(size_t count, unsigned first) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

__global__ void increase(unsigned *values, unsigned amount) {
  unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned old = values[item];  // LOAD
  values[item] = old + amount;  // STORE
}

static void launches() {
  unsigned *values = upload(ramp(128, 0));
  for (unsigned amount : {10, 200}) increase<<<2, 64>>>(values, amount);  // LAUNCH
  EXPECT(download(values, 128) == ramp(128, 210));
}

static void copies() {
  for (size_t count : {1, 1025, 600000}) EXPECT(download(upload(ramp(count, 7)), count) == ramp(count, 7));
  unsigned *from = upload(ramp(64, 0)), *to = upload(Words(64, 0));
  OK(hipMemcpy(to, from + 32, 128, hipMemcpyDeviceToDevice));
  OK(hipMemset(to + 1, 0xff, 4));
  EXPECT(download(to, 3) == (Words{32, ~0u, 34}));
  Words corner(6);
  OK(hipMemcpy2D(corner.data(), 12, from + 9, 32, 12, 2, hipMemcpyDeviceToHost));
  EXPECT(corner == (Words{9, 10, 11, 17, 18, 19}));
}

// The second stream may start only when the host has let the first one end.
__global__ void await(volatile unsigned *flag, unsigned *values) {
  while (!*flag) {}  // SPIN
  values[threadIdx.x] *= 2;
}

static void streams() {
  hipStream_t first, second;
  hipEvent_t start, end;
  unsigned *flag, *values = upload(Words(4, 3));
  OK(hipHostMalloc(&flag, 4));
  *flag = 0;
  for (auto stream : {&first, &second}) OK(hipStreamCreateWithFlags(stream, hipStreamNonBlocking));
  for (auto event : {&start, &end}) OK(hipEventCreate(event));
  OK(hipEventRecord(start, first));
  await<<<1, 4, 0, first>>>(flag, values);
  OK(hipEventRecord(end, first));
  OK(hipStreamWaitEvent(second, end, 0));
  increase<<<1, 4, 0, second>>>(values, 1);
  usleep(300000);
  EXPECT(hipStreamQuery(second) == hipErrorNotReady);
  __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  OK(hipStreamSynchronize(second));
  EXPECT(download(values, 4) == Words(4, 7));
  float milliseconds;
  OK(hipEventElapsedTime(&milliseconds, start, end));
  EXPECT(milliseconds > 0);
}

// Says when its kernel is running, and never lets it end.
static void stuck() {
  unsigned *flag;
  OK(hipHostMalloc(&flag, 4));
  *flag = 0;
  unsigned *values = upload(Words(4, 3));
  increase<<<1, 4>>>(values, 1);
  OK(hipDeviceSynchronize());
  await<<<1, 4>>>(flag, values);
  usleep(500000);
  dprintf(1, "running\n");
}

template <unsigned Count> __global__ void through_stack(unsigned *values) {
  volatile unsigned stack[Count];
  unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
  stack[item * 97 % Count] = values[item];
  __syncthreads();
  values[item] = stack[item * 97 % Count] + 1;
}

// The largest stack is more than the runtime lets a queue keep.
static void scratch() {
  unsigned *values = upload(ramp(256, 0));
  through_stack<8><<<2, 128>>>(values);
  through_stack<500><<<2, 128>>>(values);
  through_stack<25000><<<2, 128>>>(values);
  through_stack<8><<<2, 128>>>(values);
  EXPECT(download(values, 256) == ramp(256, 4));
}

__global__ void count_up(unsigned *counter, unsigned times) {
  while (times--) atomicAdd_system(counter, 1);
}

// The host counts in the word between the two.
__global__ void count_between(volatile unsigned *counters, unsigned times) {
  while (times--) counters[2 * threadIdx.x] = counters[2 * threadIdx.x] + 1;
}

static void host_memory() {
  unsigned *managed, *pinned, *registered, own = 0;
  OK(hipMallocManaged(&managed, 4));
  OK(hipHostMalloc(&pinned, 4, hipHostMallocCoherent));
  *managed = *pinned = 0;
  for (unsigned *counter : {managed, pinned}) {
    count_up<<<1, 8>>>(counter, 500);
    for (own = 0; hipStreamQuery(0) == hipErrorNotReady; own++) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
    EXPECT(*counter == own + 8 * 500);
  }
  Words heap = ramp(64, 0);
  OK(hipHostRegister(heap.data(), 256, hipHostRegisterMapped));
  OK(hipHostGetDevicePointer((void **)&registered, heap.data(), 0));
  increase<<<1, 64>>>(registered, 5);
  OK(hipDeviceSynchronize());
  EXPECT(heap == ramp(64, 5));
  count_between<<<1, 2>>>(registered, 2000);
  volatile unsigned &between = heap[1];
  for (own = 0; hipStreamQuery(0) == hipErrorNotReady; own++) between = between + 1;
  EXPECT(heap[0] == 2005 && heap[1] == 6 + own && heap[2] == 2007);
}

__global__ void greet(unsigned *out) {
  if (threadIdx.x == 3) printf("item %u of group %u says %s\n", +threadIdx.x, +blockIdx.x, "hello");
  volatile unsigned *own = (unsigned *)malloc(4);
  *own = threadIdx.x;
  out[threadIdx.x] = *own;
  free((void *)own);
}

static void services() {
  unsigned *out = upload(Words(4, 9));
  greet<<<1, 4>>>(out);
  EXPECT(download(out, 4) == ramp(4, 0));
}

static void forks() {
  int status;
  pid_t child = fork();
  launches();
  if (child == 0) exit(0);
  EXPECT(wait(&status) == child && status == 0);
}

static void two_gpus() {
  int count;
  OK(hipGetDeviceCount(&count));
  EXPECT(count == 2);
  unsigned *first = upload(ramp(64, 0));
  increase<<<1, 64>>>(first, 1);
  OK(hipDeviceSynchronize());
  OK(hipSetDevice(1));
  unsigned *second = upload(Words(64, 0));
  OK(hipMemcpyPeer(second, 1, first, 0, 256));
  increase<<<1, 64>>>(second, 2);
  EXPECT(download(second, 64) == ramp(64, 3));
}

static void sparse() {
  unsigned *huge, word = 5;
  OK(hipMalloc(&huge, size_t(12) << 30));
  OK(hipMemcpy(huge + (size_t(2) << 30), &word, 4, hipMemcpyHostToDevice));
  EXPECT(download(huge + (size_t(2) << 30), 1)[0] == 5);
  EXPECT(hipMalloc(&huge, size_t(12) << 30) == hipErrorOutOfMemory);
}

__global__ void insist(unsigned *values) {
  assert(values[threadIdx.x] != 5);  // ASSERT
}

__global__ void halve(unsigned *values) {
  for (volatile int rest = values[threadIdx.x]; rest != 0;) rest = rest >> 1;  // ENDLESS
}

__global__ void race(unsigned *values) {
  __shared__ unsigned tile[128];
  tile[threadIdx.x] = values[threadIdx.x];
  values[threadIdx.x] = tile[127 - threadIdx.x];  // RACE
}

int main(int count, char **arguments) {
  std::map<std::string, void (*)()> scenes = {
      {"launches", launches}, {"copies", copies}, {"streams", streams}, {"scratch", scratch},
      {"host-memory", host_memory}, {"services", services}, {"forks", forks}, {"two-gpus", two_gpus},
      {"sparse", sparse}, {"stuck", stuck},
      {"null", [] { increase<<<1, 4>>>(nullptr, 1); }},
      {"assert", [] { insist<<<1, 8>>>(upload(ramp(8, 0))); }},
      {"endless", [] { halve<<<1, 2>>>(upload({8, ~0u})); }},
      {"forgotten-flag", [] { await<<<1, 4>>>(upload({0}), upload(ramp(4, 0))); }},
      {"race", [] { race<<<1, 128>>>(upload(ramp(128, 0))); }},
  };
  for (int index = 1; index < count; index++) scenes.at(arguments[index])();
  OK(hipDeviceSynchronize());
  puts("ok");
}
