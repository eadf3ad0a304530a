//! A simulated amdgpu driver over the simulator, to test the live back ends against.
