"""`uop viz`: records what the compiler does, and writes it as one page."""
