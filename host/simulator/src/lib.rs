//! Drives the engine against a modelled pool on a made-up clock.
