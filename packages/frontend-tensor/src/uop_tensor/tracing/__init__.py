"""`jit`: tracing a function once, and replaying the trace."""
