#version 450
#extension GL_GOOGLE_include_directive : require
#include "bindings.glsl"

void main() {
    uint item = gl_GlobalInvocationID.x;
    uint value = inputs[item]; // LOAD
    value += argument; // ADD
    outputs[item] = value; // STORE
}
