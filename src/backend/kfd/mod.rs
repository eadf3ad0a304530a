//! A ROCm process's waves, through KFD.
