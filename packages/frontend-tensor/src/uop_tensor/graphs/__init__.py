"""What each operation means, as checks on its arguments and a graph. Nothing here is a Tensor."""
