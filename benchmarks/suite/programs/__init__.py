"""Each row as each library's users write it. A function has the name of a row's `program`."""
