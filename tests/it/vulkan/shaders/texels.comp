#version 450
#extension GL_GOOGLE_include_directive : require
#include "bindings.glsl"
layout(binding = 2, rgba8) uniform imageBuffer texels;

void main() {
    int item = int(gl_GlobalInvocationID.x);
    imageStore(texels, item, imageLoad(texels, item).wzyx);
}
