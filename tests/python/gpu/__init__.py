"""GPU kernels and devices."""
