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
  OK(hipMalloc(&device, 4 * words.size()));  // UPLOAD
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

__global__ void await_for_ever(volatile unsigned *flags) {
  while (!flags[0]) flags[1] = 1;  // STUCK
}

// Says when its kernel is running, and never lets it end.
static void stuck() {
  unsigned *flag;
  OK(hipHostMalloc(&flag, 8));
  flag[0] = flag[1] = 0;
  unsigned *values = upload(Words(4, 3));
  increase<<<1, 4>>>(values, 1);
  OK(hipDeviceSynchronize());
  await_for_ever<<<1, 1>>>(flag);
  while (!__atomic_load_n(&flag[1], __ATOMIC_ACQUIRE)) usleep(1000);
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

// The only access that a scene can get wrong by a word.
__global__ void look_up(const unsigned *table, long index, unsigned *out) {
  if (table[index + threadIdx.x] == 1) *out = 1;  // LOOK UP
}

static void peek(const unsigned *table, long index) {
  look_up<<<1, 1>>>(table, index, upload({0}));
  OK(hipDeviceSynchronize());
}

// Its size is whole pages, so the next allocation could follow with no gap.
static void overrun() {
  unsigned *table = upload(ramp(1024, 0));  // OVERRUN
  peek(table, 1023);
  puts("the last is fine"), fflush(stdout);
  peek(table, 1024);
}

static void use_after_free() {
  unsigned *stale = upload(ramp(8, 0));
  OK(hipFree(stale));  // FREE
  upload(ramp(8, 0));
  peek(stale, 0);
}

// Every way to fill memory, but for the last word of the middle third.
static void unfilled(size_t words, int kind) {
  unsigned *table;
  if (kind == 0) OK(hipMalloc(&table, 12 * words));  // DEVICE
  if (kind == 1) OK(hipHostMalloc(&table, 12 * words));  // PINNED
  if (kind == 2) OK(hipMallocManaged(&table, 12 * words));  // MANAGED
  OK(hipMemset(table, 0, 4 * words));
  if (kind == 0) OK(hipMemcpy(table + words, Words(words).data(), 4 * words - 4, hipMemcpyHostToDevice));
  else std::fill(table + words, table + 2 * words - 1, 0);
  OK(hipMemcpy(table + 2 * words, table, 4 * words, hipMemcpyDeviceToDevice));
  for (size_t index : {size_t(0), words, 2 * words - 2, 2 * words, 3 * words - 1}) peek(table, index);
  puts("the rest is fine"), fflush(stdout);
  peek(table, 2 * words - 1);
}

// More than there is, were freed memory kept for ever.
static void churn() {
  void *memory;
  for (int round = 0; round < 1000; round++) OK(hipMalloc(&memory, 64)), OK(hipFree(memory));
  for (int round = 0; round < 3; round++) OK(hipMalloc(&memory, size_t(12) << 30)), OK(hipFree(memory));
}

__device__ __attribute__((noinline)) unsigned fetch(const unsigned *from) {
  return *from;  // FETCH
}

__global__ void far_fetch(unsigned *values) {
  values[0] = fetch(values - (1 << 28) + threadIdx.x) + 1;  // CALL
}

// The stray address lies nearer to the runtime's own allocations, and to the second one.
static void far_overrun() {
  unsigned *values;
  OK(hipMalloc(&values, 4 << 20));  // LARGE
  upload({0});
  far_fetch<<<1, 2>>>(values);
}

__global__ void gather(unsigned **rows, unsigned *sums) {
  volatile unsigned stack[8];
  unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
  stack[item % 8] = rows[item % 2][item];
  sums[item] += stack[item % 8];  // GATHER
}

// The kernel reaches two buffers through a third, one of them huge, and cannot reach the noise.
static void indirect() {
  unsigned *rows[2] = {upload(ramp(200, 1000))}, **table, *sums = upload(Words(200, 0)), seed = 1;
  Words noise(1 << 18);
  for (unsigned &word : noise) word = seed = seed * 1664525 + 1013904223;
  upload(noise);
  OK(hipMalloc(&rows[1], 64 << 20));
  OK(hipMemcpy(rows[1], ramp(200, 2000).data(), 800, hipMemcpyHostToDevice));
  OK(hipMalloc(&table, sizeof rows));
  OK(hipMemcpy(table, rows, sizeof rows, hipMemcpyHostToDevice));
  for (int launch = 0; launch < 3; launch++) gather<<<2, 100>>>(table, sums);
  EXPECT(download(sums, 2) == (Words{3 * 1000, 3 * 2001}));
}

__global__ void announce(int *values) {
  if (threadIdx.x == 1) printf("item %u holds %d and %.2f, in a line that %s\n", +threadIdx.x, *values, 0.5, "needs more than one packet");  // PRINT
  values[1 + threadIdx.x] = 1;  // AFTER PRINT
}

int main(int count, char **arguments) {
  std::map<std::string, void (*)()> scenes = {
      {"launches", launches}, {"copies", copies}, {"streams", streams}, {"scratch", scratch},
      {"host-memory", host_memory}, {"services", services}, {"forks", forks}, {"two-gpus", two_gpus},
      {"sparse", sparse}, {"stuck", stuck}, {"overrun", overrun}, {"use-after-free", use_after_free},
      {"churn", churn}, {"far-overrun", far_overrun}, {"indirect", indirect},
      {"announce", [] { announce<<<1, 2>>>((int *)upload({-7u, 0, 0})); }},
      {"underrun", [] { upload({0}), peek(upload({0}), -1); }},
      {"unfilled", [] { unfilled(10, 0); }}, {"unfilled-large", [] { unfilled(1 << 17, 0); }},
      {"unfilled-pinned", [] { unfilled(10, 1); }}, {"unfilled-managed", [] { unfilled(10, 2); }},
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
