//! Any wave on a GPU, through debugfs.
