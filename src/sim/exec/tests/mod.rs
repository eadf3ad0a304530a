mod coverage;
mod fast_paths;
mod rules;
mod state;
