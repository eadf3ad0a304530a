//! Thread trace tokens.
