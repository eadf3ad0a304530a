#version 450
#extension GL_GOOGLE_include_directive : require
#include "bindings.glsl"

void main() {
    uint item = gl_GlobalInvocationID.x;
    uint index = item == 200 ? argument : item;
    outputs[item] = pointer.at[index]; // CHASE
}
