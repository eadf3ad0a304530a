//! What a wave's SQ_WAVE registers say about it.
