// Launches one kernel through the HIP runtime, as `wavestub run` would: launcher CODE KERNEL GROUPS BLOCK OUTPUT
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#define OK(call) ((call) == hipSuccess ? (void)0 : (puts(#call), exit(9)))

int main(int argc, char **argv) {
  int groups = atoi(argv[3]), block = atoi(argv[4]);
  size_t bytes = 4 * groups * block + 4;
  struct { void *out; int factor; } arguments = {NULL, 3};
  size_t size = sizeof arguments;
  void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &arguments, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
  void *result = calloc(bytes, 1);
  hipModule_t module;
  hipFunction_t kernel;
  OK(hipMalloc(&arguments.out, bytes));
  OK(hipMemcpy(arguments.out, result, bytes, hipMemcpyHostToDevice));
  OK(hipModuleLoad(&module, argv[1]));
  OK(hipModuleGetFunction(&kernel, module, argv[2]));
  OK(hipModuleLaunchKernel(kernel, groups, 1, 1, block, 1, 1, 0, NULL, NULL, extra));
  OK(hipMemcpy(result, arguments.out, bytes, hipMemcpyDeviceToHost));
  FILE *output = fopen(argv[5], "wb");
  return fwrite(result, 1, bytes, output) != bytes || fclose(output);
}
