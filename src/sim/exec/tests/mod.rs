mod coverage;
mod dataflow;
mod fast_paths;
mod rules;
mod state;
