// Work-item functions for OpenCL and HIP test kernels, with no device library.
#ifdef __HIP__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#endif
#define local_id(axis) __builtin_amdgcn_workitem_id_##axis()
#define group_id(axis) __builtin_amdgcn_workgroup_id_##axis()
#define group_size(axis) __builtin_amdgcn_workgroup_size_##axis()
#define global_id(axis) (group_id(axis) * group_size(axis) + local_id(axis))
#define sync_group() \
  (__builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"), __builtin_amdgcn_s_barrier(), \
   __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"))
