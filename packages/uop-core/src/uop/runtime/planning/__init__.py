"""After a miss: from a graph to a plan, through the passes, the scheduler and the device."""
