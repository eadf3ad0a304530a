// launches COUNT: what `work launches` does, in OpenCL.
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
  const char *source = "kernel void increment(global int *value) { ++*value; }";
  int launches = atoi(arguments[1]), value = 0;
  size_t one = 1;
  cl_platform_id platform;
  cl_device_id device;
  if (clGetPlatformIDs(1, &platform, 0) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, 0)) return 1;
  cl_context context = clCreateContext(0, 1, &device, 0, 0, 0);
  cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, 0, 0);
  cl_program program = clCreateProgramWithSource(context, 1, &source, 0, 0);
  clBuildProgram(program, 0, 0, 0, 0, 0);
  cl_kernel kernel = clCreateKernel(program, "increment", 0);
  cl_mem memory = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4, &value, 0);
  clSetKernelArg(kernel, 0, sizeof memory, &memory);
  clEnqueueNDRangeKernel(queue, kernel, 1, 0, &one, &one, 0, 0, 0);
  clFinish(queue);
  double start = now();
  for (int launch = 0; launch < launches; launch++) clEnqueueNDRangeKernel(queue, kernel, 1, 0, &one, &one, 0, 0, 0);
  clEnqueueReadBuffer(queue, memory, CL_TRUE, 0, 4, &value, 0, 0, 0);
  printf("%f\n", now() - start);
  return value != 1 + launches;
}
