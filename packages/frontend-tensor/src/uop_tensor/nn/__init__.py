"""Neural networks. The classes are gathered in `names`, so that `functional` loads without them."""
