"""Shards tensors across the ranks of an MPI job. A program needs no name from here."""
