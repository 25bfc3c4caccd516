"""CPU kernels: their schedules, units and tuning."""
