#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require
#include "bindings.glsl"
// What only ACO's code asks of a wave: its number in the workgroup, shuffles across 64 lanes, and a table in the code.

const uint PRIMES[8] = uint[](2, 3, 5, 7, 11, 13, 17, 19);
shared uint mirrored[128];

void main() {
    uint first = gl_WorkGroupID.x * 128, place = gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID;
    uint mirror = gl_SubgroupSize - 1 - gl_SubgroupInvocationID;
    mirrored[place ^ (gl_SubgroupSize - 1)] = subgroupShuffle(inputs[first + place], mirror);
    barrier();
    uint value = mirrored[127 - gl_LocalInvocationIndex];
    outputs[gl_GlobalInvocationID.x] = value + PRIMES[value % 8] + gl_NumWorkGroups.x;
}
