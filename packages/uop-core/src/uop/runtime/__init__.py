"""Storage, and the driver that captures graphs, finds their plans and runs them."""
