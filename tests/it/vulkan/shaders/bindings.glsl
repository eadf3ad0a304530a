// What `bind` in examples/compute.h gives a shader.
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 128) in;
layout(binding = 0) buffer Input { uint inputs[]; };
layout(binding = 1) buffer Output { uint outputs[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(push_constant) uniform Constants { Words pointer; uint argument; };
